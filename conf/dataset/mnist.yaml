kind: vision
name: mnist
augment: false
mean: null  # measured on the training split
std: null
