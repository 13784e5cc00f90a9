# @package _global_
method:
  sigma0: ${if:${model.finetune},0.0001,0.03}
  lr: ${suggested.lr}
