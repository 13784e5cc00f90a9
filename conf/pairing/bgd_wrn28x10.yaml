# @package _global_
method:
  sigma0: 0.011
  eta: 8.0
