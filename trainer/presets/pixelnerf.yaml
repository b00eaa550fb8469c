# Sized for a CPU.
method: pixelnerf
trainer:
  precision: fast
  gradient_clip_val: 2.0
  log_every_n_steps: 20
on_gpu:
  model:
    steps: 50000
    side: 224
    width: 512
    samples: [64, 32]
  data:
    pictures: 16
