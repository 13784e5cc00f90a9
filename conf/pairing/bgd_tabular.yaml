# @package _global_
method:
  sigma0: 0.015
  eta: 12.0
  momentum: 0.9
  schedule: ${if:${dataset.stream},constant,linear}
  guard: 1.0
model:
  layers: 2
likelihood:
  damping: 1.0
trainer:
  batch_size: 64
  budget: 600
