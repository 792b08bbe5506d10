# Prototypical networks (Snell et al. 2017): episodes from scratch, squared distances, no text.
data:
  dataset: cifar-fs
model:
  backbone: conv-4
  image_size: 32
text:
  encoder: none
metatrain:
  method: protonet
  from_scratch: true
  metric: euclidean
  temperature: 1
  ways: 20
  queries: 5
  epochs: 100
  steps_per_epoch: 100
  backbone_lr: 1.0e-3
  weight_decay: 0
  schedule: cosine
  augment: {min_crop_area: null, shift: 0.1, jitter: 0}
