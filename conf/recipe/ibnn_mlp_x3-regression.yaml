# @package _global_
method:
  lr: 0.01
model:
  layers: 1
trainer:
  draws: 256
