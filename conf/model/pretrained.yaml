# @package _global_
defaults:
  - override /dataset: cifar10
model:
  name: pretrained
  backbone: vit_small_patch14_dinov2.lvd142m  # a timm name, or a local file
  finetune: false
  side: null  # of the images that the backbone gets; null is its own
trainer:
  folds: ${if:${model.finetune},1,auto}
  epochs: ${if:${model.finetune},8,null}
  budget: ${if:${model.finetune},null,500}
  checks: 12
  draws: ${if:${model.finetune},4,40}
suggested:
  optimizer: adam
  lr: ${if:${model.finetune},1.0e-5,0.005}
  weight_decay: 0.01
  plain_dropout: 0.0
  dropout: 0.2
