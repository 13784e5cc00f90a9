# @package _global_
method:
  components: 8
  spread: 0.4
  variational_lr_per_component: 0.0005
  schedule: linear
  clip: 1.0
trainer:
  draws: 16
