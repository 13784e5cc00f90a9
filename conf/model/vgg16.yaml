# @package _global_
defaults:
  - override /dataset: cifar10
model:
  name: vgg16
  batch_norm: true
trainer:
  draws: 8
suggested:
  optimizer: sgd
  lr: 0.02
  weight_decay: 5.0e-4
  plain_dropout: 0.5
  dropout: 0.5
