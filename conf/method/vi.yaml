name: vi
estimator: local
samples: 1
sigma0: 0.003
prior_std: 1.0
beta: 0.1  # the KL's final weight; 1 is the exact bound, which underfits
optimizer: adam  # under SGD, log σ hardly moves
lr: 0.003
weight_decay: 0.0
schedule: decay
clip: null
