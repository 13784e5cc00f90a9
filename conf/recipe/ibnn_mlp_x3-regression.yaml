# @package _global_
method:
  lr: 0.01
  spread: 0.5
  variational_lr_per_component: 0.001
model:
  layers: 1
trainer:
  epochs: 400
  draws: 256
