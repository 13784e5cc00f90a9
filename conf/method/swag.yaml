# @package _global_
method:
  name: swag
  flat_rate: 0.25  # of lr, over the last half; the schedule leads down to it
  snapshots: 40
  rank: 20
  members: 8  # of a network with BatchNorm
  optimizer: ${suggested.optimizer}
  lr: ${suggested.lr}
  weight_decay: ${suggested.weight_decay}
  schedule: decay
  clip: 5.0
model:
  dropout: ${suggested.plain_dropout}
