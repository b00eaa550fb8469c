# nerfstudio's defaults. Its rate would reach 0.0001 at step 200,000, so it has only halved when it stops at 30,000.
method: nerfacto
model:
  final_learning_rate: 0.005
trainer:
  precision: fast
