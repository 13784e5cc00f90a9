# @package _global_
method:
  samples: 4
  variational_lr_per_component: 0.001
