# @package _global_
method:
  lr: 0.2
  evidence: 100.0  # with 20 points, the exact bound leaves the weights far too noisy
model:
  layers: 1
trainer:
  epochs: 400
  draws: 256
