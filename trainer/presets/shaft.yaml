method: shaft
model:
  gloss: true
data:
  rays: 8192
  max_focal_px: 360
