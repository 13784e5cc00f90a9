name: ibnn
components: 4
samples: 1
prior_std: 0.3
spread: 0.5
entropy: 0.0  # the weight of the posterior's entropy, which is rewarded
layers: [Linear, Conv1d, Conv2d, Conv3d]  # the kinds that get noise
variational_lr_per_component: 0.2
optimizer: ${suggested.optimizer}
lr: ${suggested.lr}
weight_decay: ${suggested.weight_decay}
schedule: decay
clip: 5.0
