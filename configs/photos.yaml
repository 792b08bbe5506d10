# Your own classes, from scratch on a laptop. This is the default when --data comes alone.
extends: cifar-fs-cpu
data:
  dataset: null
model:
  backbone: visformer-micro
pretrain:
  label_smoothing: 0.1
  rotations: 0
