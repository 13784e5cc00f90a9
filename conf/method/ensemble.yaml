# @package _global_
method:
  name: ensemble
  members: 5
  optimizer: ${suggested.optimizer}
  lr: ${suggested.lr}
  weight_decay: ${suggested.weight_decay}
  schedule: decay
  clip: 5.0
model:
  dropout: ${suggested.plain_dropout}
