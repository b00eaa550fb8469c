# Sized for a CPU.
based_on: nerfacto-stock
model:
  steps: 6000
  levels: 8
  finest: 1024
  log2_size: 18
  samples: [64, 32, 16]
  proposal_finest: [64, 192]
  proposal_levels: 3
  anneal_steps: 200
  appearance: 8
  start_density: 0.3
  focused: true
  prior_weight: 0.1
  learning_rate: 0.02
  final_learning_rate: 0.001
  pose_rate: 0.0001
data:
  rays: 2048
on_gpu:
  model:
    steps: 20000
    levels: 16
    finest: 2048
    log2_size: 19
    samples: [128, 64, 32]
    proposal_finest: [128, 256]
    proposal_levels: 5
    learning_rate: 0.01
  data:
    rays: 8192
