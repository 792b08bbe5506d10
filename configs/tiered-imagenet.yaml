# The published recipe for tieredImageNet.
data:
  dataset: tiered-imagenet
pretrain:
  epochs: 300
  keep: last
  validate_every: 10
metatrain:
  steps_per_epoch: 600
  augment: {jitter: 0, flip: false, randaugment: 2, cutout: 0.5}
