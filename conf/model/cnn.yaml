# @package _global_
defaults:
  - override /dataset: cifar10
model:
  name: cnn
trainer:
  draws: 8
suggested:
  optimizer: sgd
  lr: 0.1
  weight_decay: 5.0e-4
  plain_dropout: 0.0
  dropout: 0.2
