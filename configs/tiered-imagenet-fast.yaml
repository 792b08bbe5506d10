# tieredImageNet at 84 px. It has twelve times miniImageNet's images, so it takes fewer epochs. Untrained.
extends: mini-imagenet-fast
data:
  dataset: tiered-imagenet
pretrain:
  epochs: 40
  validate_every: 4
metatrain:
  epochs: 20
  cached_images: 100
validation:
  images_per_class: 150
