# @package _global_
defaults:
  - override /dataset: cifar10
model:
  name: wrn28x10
  depth: 28
  width: 10
trainer:
  draws: 8
suggested:
  optimizer: sgd
  lr: 0.05
  weight_decay: 5.0e-4
  plain_dropout: 0.0
  dropout: 0.3
