# @package _global_
defaults:
  - override /method: ibnn
dataset:
  kind: images
  name: images
  path: null
  val_path: null
  test_path: null
  val_fraction: null  # a share asks for one validation split in place of folds
  repeats: auto  # copies stay on one side of every split; or none
  test_fraction: 0.2  # where there is no test folder
  image_size: null  # the images' usual size, up to the backbone's or else 64 pixels
  case: auto  # of the class folders' names: ignore, or keep
  memory_gb: 1.0  # more decoded pixels than this are cached on disk
  augment: false
  mean: null  # measured on the training split
  std: null
trainer:
  folds: auto
  keep_best: true
