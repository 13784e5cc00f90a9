# @package _global_
method:
  name: custom
  source: null  # FILE.py:NAME; +method.KEY=VALUE passes it a keyword
  optimizer: ${suggested.optimizer}
  lr: ${suggested.lr}
  weight_decay: ${suggested.weight_decay}
  schedule: decay
  clip: 5.0
