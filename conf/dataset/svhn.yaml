kind: vision
name: svhn
augment: false
mean: null  # measured on the training split
std: null
