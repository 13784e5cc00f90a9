# @package _global_
method:
  schedule: ${if:${dataset.stream},linear,decay}
