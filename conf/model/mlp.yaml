# @package _global_
model:
  name: mlp
  hidden: 100
  layers: 2
  init: torch  # or he: N(0, 2 / fan_in), from which a network forgets less
# What suits this network. A method's file takes from here what it needs.
suggested:
  optimizer: adam
  lr: 0.003
  weight_decay: 0.01
  plain_dropout: 0.0
  dropout: 0.05
