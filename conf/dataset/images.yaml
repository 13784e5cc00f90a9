# @package _global_
dataset:
  kind: images
  name: images
  path: null
  test_path: null
  test_fraction: 0.2  # where there is no test folder
  image_size: null  # the images' usual size, up to 64 pixels
  memory_gb: 2.0  # more decoded pixels than this are cached on disk
  augment: false
  mean: null  # measured on the training split
  std: null
trainer:
  keep_best: true
