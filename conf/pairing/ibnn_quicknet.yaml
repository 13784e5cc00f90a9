# @package _global_
method:
  spread: 0.3
  variational_lr_per_component: 0.0005
  schedule: linear
  clip: null
trainer:
  draws: 4
