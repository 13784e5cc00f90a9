# @package _global_
# On a table, the settings of ivon_tabular.yaml.
method:
  lr: ${if:${oc.select:dataset.target,null},0.5,1.0}
  evidence: ${if:${oc.select:dataset.target,null},10.0,1.0}
  schedule: ${if:${oc.select:dataset.target,null},linear,cycle}
  clip: ${if:${oc.select:dataset.target,null},1.0,5.0}
