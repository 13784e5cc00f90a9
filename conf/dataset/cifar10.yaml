kind: vision
name: cifar10
augment: true
mean: null  # measured on the training split
std: null
