# @package _global_
method:
  sigma0: 0.011
  eta: 4.0  # at the published 8, the guard comes to act on most steps
