# Omniglot from scratch, on Conv-4 at 28 px. Its characters have no names.
data:
  dataset: omniglot
model:
  backbone: conv-4
  image_size: 28
  crop: whole
text:
  encoder: none
metatrain:
  method: protonet
  from_scratch: true
  metric: euclidean
  temperature: 1
  ways: 60
  queries: 2
  epochs: 10
  steps_per_epoch: 500
  backbone_lr: 5.0e-3
  lr: 1.0e-3
  weight_decay: 0.05
  schedule: cosine
  warmup: 0.02
  augment: {min_crop_area: null, shift: 0.07, jitter: 0, flip: false}
validation:
  ways: 20
  queries: 5
  images_per_class: 10
test:
  queries: 5
  augment: {min_crop_area: null, shift: 0.07, flip: false}
