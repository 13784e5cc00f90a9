# @package _global_
# The settings of arXiv 1803.10123 on a different network: the authors' VGG is narrower than this one.
# They give no length for this setting; 400 epochs is that of the one with BatchNorm.
method:
  estimator: weights
  samples: 10
  paired: false
  sigma0: 0.015
  eta: 10.0
  momentum: 0.0
  schedule: constant
  guard: null
model:
  batch_norm: false
dataset:
  val_fraction: 0.0
  augment: true
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
trainer:
  epochs: 400
  batch_size: 128
  keep_best: false
