# @package _global_
method:
  name: laplace
  prior_precision: null  # by marginal likelihood
  full_up_to: 600  # parameters in the last layer; a larger one is Kronecker-factored
  optimizer: ${suggested.optimizer}
  lr: ${suggested.lr}
  weight_decay: ${suggested.weight_decay}
  schedule: decay
  clip: 5.0
model:
  dropout: ${suggested.plain_dropout}
