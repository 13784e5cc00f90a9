# @package _global_
# A stream has no known end, and needs a σ that is large enough to shrink: it gets the first value of each pair.
method:
  sigma0: ${if:${dataset.stream},0.011,0.004}
  eta: ${if:${dataset.stream},8.0,500.0}
  guard: ${if:${dataset.stream},2.0,12.0}
  momentum: ${if:${dataset.stream},0.0,0.9}
  schedule: ${if:${dataset.stream},constant,cycle}
