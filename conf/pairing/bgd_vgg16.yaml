# @package _global_
defaults:
  - bgd_cnn
  - _self_
method:
  eta: ${if:${dataset.stream},4.0,100.0}
