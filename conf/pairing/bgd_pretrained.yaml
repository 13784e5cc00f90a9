# @package _global_
method:
  sigma0: ${if:${model.finetune},0.0002,0.05}
  eta: ${if:${model.finetune},60.0,1.0}
  momentum: 0.9
  schedule: ${if:${dataset.stream},constant,linear}
