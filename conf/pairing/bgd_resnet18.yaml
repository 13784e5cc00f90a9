# @package _global_
defaults:
  - bgd_cnn
