# Sized for a GPU. DATA is a directory of meshes, from which toys are simulated during training.
based_on: asnerf
model:
  learning_rate: 0.0018
  width: 512
  layers: 4
  volume_width: 64
  symmetry: true
  backbone_dropout: 0.1
data:
  pool_size: 512
on_gpu:
  model:
    steps: 10000
  data:
    pictures: 240
    rays: 160
    pool_size: 10000
