# The published recipe for miniImageNet: the defaults in config.py.
data:
  dataset: mini-imagenet
pretrain:
  keep: last
  validate_every: 10
