# @package _global_
# Published with arXiv 2010.13498.
method:
  components: 32
  samples: 4
  lr: 0.1
  variational_lr_per_component: 0.6  # 19.2 in all
  weight_decay: 5.0e-4
  prior_std: 0.1
  spread: 0.5
  clip: null
dataset:
  val_fraction: 0.0
  augment: true
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2023, 0.1994, 0.201]
trainer:
  epochs: 300
  batch_size: 128
  keep_best: false
