# @package _global_
method:
  samples: 4
  spread: 0.75
  variational_lr_per_component: 0.0001  # faster, and the components merge: the KL does not hold them apart
