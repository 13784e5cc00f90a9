name: categorical
