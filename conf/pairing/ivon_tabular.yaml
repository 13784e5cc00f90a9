# @package _global_
method:
  lr: 0.5
  evidence: 10.0  # at 1, the exact bound, small tables are underfitted
  schedule: linear
  clip: 1.0
trainer:
  batch_size: 64
