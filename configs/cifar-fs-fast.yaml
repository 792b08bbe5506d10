# CIFAR-FS on one GPU: the laptop recipe with a wider network and a longer, more augmented pre-training.
# It aims at 5 minutes on an H100. Its time and accuracy are unmeasured.
extends: cifar-fs-cpu
model:
  backbone: visformer-conv-wide
text:
  encoder: clip
pretrain:
  epochs: 120
  batch_size: 512
  lr: 2.0e-3
  muon_lr: 0.02
  warmup: 0.02
  validate_every: 10
  augment: {shift: 0.125, randaugment: 2, cutout: 0.5}
metatrain:
  cached_views: 2
  cached_images: 600
validation:
  images_per_class: null
test:
  views: 4
