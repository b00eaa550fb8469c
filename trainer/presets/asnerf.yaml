# Sized for a CPU.
method: asnerf
trainer:
  precision: fast
  gradient_clip_val: 2.0
  log_every_n_steps: 20
on_gpu:
  model:
    steps: 50000
  data:
    pictures: 48
    rays: 512
