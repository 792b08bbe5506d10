# CIFAR-FS on one GPU: the laptop recipe with a larger network and a longer, more augmented pre-training.
# It aims at the published accuracy within 10 minutes on an H100, and has not been run on a GPU.
extends: cifar-fs-cpu
model:
  backbone: visformer-mini
text:
  encoder: clip
pretrain:
  epochs: 160
  batch_size: 512
  lr: 2.0e-3
  muon_lr: 0.02
  warmup: 0.02
  validate_every: 10
  augment: {shift: 0.125, randaugment: 2, cutout: 0.5}
metatrain:
  epochs: 10
  cached_views: 2
  cached_images: 600
validation:
  images_per_class: null
