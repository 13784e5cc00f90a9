# @package _global_
method:
  lr: ${if:${model.finetune},0.0002,0.2}
  evidence: ${if:${model.finetune},1.0e+6,1.0}  # more noise would undo what the backbone knows
