# @package _global_
# The authors' x³ example: raw units, L = ½ Σ error², no guard, no calibration. Its intervals are far too narrow.
method:
  estimator: weights
  samples: 10
  paired: false
  sigma0: 0.002
  eta: 50.0
  decay_rate: 0.1
  decay_steps: 10000
  guard: null
  init: published
model:
  hidden: 100
  layers: 1
dataset:
  standardize: false
likelihood:
  noise: 1.0
  calibrate: false
trainer:
  epochs: 40
  batch_size: 1
