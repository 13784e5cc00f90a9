# @package _global_
method:
  components: ${if:${model.finetune},4,8}
  spread: ${if:${model.finetune},0.05,0.5}  # more would undo what the backbone knows
  variational_lr_per_component: 0.0001
