# @package _global_
defaults:
  - override /dataset: cifar10
model:
  name: resnet18
  width: 64  # of the first stage
trainer:
  draws: 8
suggested:
  optimizer: sgd
  lr: 0.05
  weight_decay: 5.0e-4
  plain_dropout: 0.0
  dropout: 0.2
