# @package _global_
method:
  name: bgd
  estimator: local
  samples: null  # 1 for local, 10 for weights
  paired: null  # true for weights
  sigma0: 0.04
  eta: 1.0
  momentum: 0.0
  schedule: constant  # of eta; or decay, linear, cycle
  decay_rate: 1.0
  decay_steps: 10000
  guard: 2.0
  memory: null  # in steps; what is older fades, so that a long stream is still learned
  init: model
likelihood:
  mean_weight: 0.5
  damping: 0.5
