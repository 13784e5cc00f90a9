# @package _global_
# No tuned settings: the method, the model and the dataset keep their own defaults.
