kind: vision
name: cifar100
augment: true
mean: null  # measured on the training split
std: null
