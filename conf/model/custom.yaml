# @package _global_
model:
  name: custom
  source: null  # FILE.py:NAME
suggested:
  optimizer: adam
  lr: 0.001
  weight_decay: 0.01
  plain_dropout: 0.0
  dropout: 0.1
