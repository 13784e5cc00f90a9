# @package _global_
dataset:
  augment: light
  val_fraction: 0.04
likelihood:
  smoothing: 0.1
trainer:
  epochs: 15  # as long as ibnn's 12
  batch_size: 256
  mirror: true
