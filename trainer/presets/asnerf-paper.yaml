# The paper's ViT-B, 768 features in 12 heads, and relevance layers of 256. It needs a GPU to finish.
based_on: asnerf
model:
  steps: 100000
  learning_rate: 0.0005
  backbone: vit_base_patch16_224.augreg2_in21k_ft_in1k
  width: 768
  relevance_width: 256
  volume_width: 96
  samples: 48
  diffusion_widths: [64, 128, 256]
data:
  rays: 512
