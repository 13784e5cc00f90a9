# @package _global_
# On a stream, a wide σ lets the weights that matter grow sure. Replay or a memory calls for less noise.
method:
  sigma0: ${if:${dataset.stream},${if:${trainer.replay},0.05,${if:${method.memory},0.05,0.15}},0.04}
  eta: ${if:${dataset.stream},${if:${trainer.replay},0.5,${if:${method.memory},2.0,0.4}},1.0}
  momentum: ${if:${dataset.stream},0.9,0.0}
