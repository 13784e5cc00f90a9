# @package _global_
dataset:
  kind: x3
  name: x3-regression
  points: 25
  val_fraction: 0.2
  standardize: true
likelihood:
  noise: residual
