# @package _global_
method:
  name: dropout
  optimizer: ${suggested.optimizer}
  lr: ${suggested.lr}
  weight_decay: ${suggested.weight_decay}
  schedule: decay
  clip: 5.0
model:
  dropout: ${suggested.dropout}
