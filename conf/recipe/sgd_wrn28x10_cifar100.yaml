# @package _global_
# The plain network under the conditions of ibnn_wrn28x10_cifar100.
method:
  lr: 0.1
  weight_decay: 5.0e-4
dataset:
  val_fraction: 0.0
  augment: true
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2023, 0.1994, 0.201]
trainer:
  epochs: 300
  batch_size: 128
  keep_best: false
