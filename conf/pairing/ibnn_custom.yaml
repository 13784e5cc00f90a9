# @package _global_
method:
  variational_lr_per_component: 0.001
