# @package _global_
# Published with arXiv 2010.13498.
method:
  components: 64
  samples: 8
  lr: 0.1
  variational_lr_per_component: 0.4  # 25.6 in all
  weight_decay: 3.0e-4
  prior_std: 0.3
  spread: 0.75
  clip: null
model:
  batch_norm: false
dataset:
  val_fraction: 0.0
  augment: true
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
trainer:
  epochs: 300
  batch_size: 256
  keep_best: false
