# @package _global_
dataset:
  kind: table
  name: table
  path: null
  target: null
  test_path: null
  test_fraction: 0.2  # where there is no test_path
  task: auto  # or classification, regression
  drop: []
  categorical: []  # columns to read as categories, whatever they look like
  numeric: []
  missing: []  # further words that mark a gap
  encoding: null  # UTF-8
  decimal: null  # point or comma
  date_order: null  # dmy or mdy
trainer:
  keep_best: true
