# @package _global_
# For a GPU. It has not been run: these are the default recipe's settings, wider and longer.
defaults:
  - ibnn_quicknet_cifar10
  - _self_
method:
  components: 8
model:
  widths: [128, 384, 512]
dataset:
  augment: true
trainer:
  epochs: 100
  batch_size: 512
  draws: 16
