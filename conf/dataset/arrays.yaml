# @package _global_
dataset:
  kind: arrays
  name: arrays
  path: null
  test_fraction: 0.2  # where there is no x_test
  task: auto  # or classification, regression
  augment: false
  mean: null  # measured on the training split
  std: null
trainer:
  keep_best: true
