# @package _global_
method:
  schedule: linear
  clip: null
