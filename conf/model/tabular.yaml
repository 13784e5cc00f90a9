# @package _global_
model:
  name: tabular
  hidden: 128
  layers: 3
  init: torch
  bins: 48  # for each number, at most
  embedding: 6  # further inputs for each number, at most
trainer:
  budget: 500
  checks: 12
  average: 0.08
  draws: 40
suggested:
  optimizer: muon
  lr: 0.01
  weight_decay: 0.3
  plain_dropout: 0.0
  dropout: 0.1
