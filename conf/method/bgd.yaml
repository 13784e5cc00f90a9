# @package _global_
method:
  name: bgd
  estimator: local
  samples: null  # 1 for local, 10 for weights
  paired: null  # true for weights
  sigma0: 0.04
  eta: 1.0
  decay_rate: 1.0
  decay_steps: 10000
  guard: 2.0
  init: model
