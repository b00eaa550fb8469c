# Table 1 of the rescue-shaft paper.
based_on: nerfacto-stock
model:
  steps: 100000
  final_learning_rate: 0.0001
  predict_normals: true
  normal_weight: 0.01
