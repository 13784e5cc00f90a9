# @package _global_
defaults:
  - override /method: ibnn
dataset:
  kind: table
  name: table
  path: null
  target: null
  val_path: null
  test_path: null
  val_fraction: null  # a share asks for one validation split in place of folds
  repeats: auto  # copies stay on one side of every split; or none
  test_fraction: 0.2  # where there is no test_path
  task: auto  # or classification, regression
  group: auto  # or none, or a column whose rows stay together
  time: auto  # or none, or a column whose latest rows are tested on
  drop: []
  categorical: []  # columns to read as categories, whatever they look like
  numeric: []
  missing: []  # further words that mark a gap
  sheet: null  # of a workbook: the visible one that has the target
  totals: auto  # rows of sums and averages are left out; or keep
  wild: auto  # rows with a wild cell are left out; or keep
  case: auto  # of labels: ignore, or keep
  encoding: null  # UTF-8
  decimal: null  # point or comma
  date_order: null  # dmy or mdy
trainer:
  folds: auto
  keep_best: true
