# Synthetic images, for `fsp demo`.
extends: photos
data:
  dataset: shapes
model:
  backbone: visformer-micro
text:
  model: sentence-transformers/all-MiniLM-L6-v2
pretrain:
  epochs: 4
  label_smoothing: 0.1
  average: 0
metatrain:
  epochs: 4
  cached_views: 1
validation:
  images_per_class: 40
