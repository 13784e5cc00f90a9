# @package _global_
method:
  estimator: weights
  sigma0: 0.2
model:
  layers: 1
trainer:
  epochs: 55
  batch_size: 1
  draws: 256
