# @package _global_
method:
  name: ivon
  estimator: weights
  lr: 1.0
  weight_decay: 2.0e-4
  hessian: 0.5  # h at the start
  beta1: 0.9
  beta2: 0.9999
  evidence: 1.0  # times the training set's size, for N
  schedule: cycle
  clip: 5.0
