# Your own classes, from scratch on a laptop. This is the default when --data comes alone.
# It is shorter, and has no rotations or mirrored features, which may be wrong for your data.
extends: cifar-fs-cpu
data:
  dataset: null
model:
  mirror: false
pretrain:
  epochs: 8
  validate_every: 2
  rotations: 0
metatrain:
  text_noise: 0
