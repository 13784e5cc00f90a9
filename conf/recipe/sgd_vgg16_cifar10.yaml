# @package _global_
# The plain network under the conditions of ibnn_vgg16_cifar10.
method:
  lr: 0.05
  weight_decay: 5.0e-4
model:
  batch_norm: false
dataset:
  val_fraction: 0.0
  augment: true
  mean: [0.485, 0.456, 0.406]
  std: [0.229, 0.224, 0.225]
trainer:
  epochs: 300
  batch_size: 128
  keep_best: false
