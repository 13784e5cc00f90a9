kind: digits
name: digits
augment: false
mean: null  # measured on the training split
std: null
