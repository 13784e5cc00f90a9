# @package _global_
defaults:
  - override /method: ibnn
dataset:
  kind: arrays
  name: arrays
  path: null
  val_fraction: null  # a share asks for one validation split in place of folds
  repeats: auto  # copies stay on one side of every split; or none
  test_fraction: 0.2  # where there is no x_test
  task: auto  # or classification, regression
  standardize: true  # false passes the inputs to the network untouched
  wild: auto  # rows with a wild cell are left out; or keep
  case: auto  # of labels: ignore, or keep
  augment: false
  mean: null  # measured on the training split
  std: null
trainer:
  folds: auto
  keep_best: true
