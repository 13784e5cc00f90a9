# @package _global_
defaults:
  - override /dataset: cifar10
model:
  name: quicknet
  widths: [32, 128, 128]
trainer:
  draws: 8
suggested:
  optimizer: muon
  lr: 0.01
  weight_decay: 0.4
  plain_dropout: 0.0
  dropout: 0.1
