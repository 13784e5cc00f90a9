# @package _global_
model:
  name: mlp
  hidden: 100
  layers: 2
  init: ${if:${dataset.stream},he,torch}  # he is N(0, 2 / fan_in), from which a network forgets less
trainer:
  draws: ${if:${dataset.stream},16,64}
# What suits this network. A method's file takes from here what it needs.
suggested:
  optimizer: adam
  lr: ${if:${dataset.stream},0.0003,0.003}
  weight_decay: 0.01
  plain_dropout: 0.0
  dropout: 0.05
