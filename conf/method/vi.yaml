name: vi
estimator: local
samples: 1
sigma0: 0.003
prior_std: 1.0
beta: 0.3  # the final weight of the KL; at 1, the exact bound, small datasets are underfitted
optimizer: adam  # under SGD, log σ hardly moves
lr: 0.003
weight_decay: 0.0
schedule: decay
clip: null
