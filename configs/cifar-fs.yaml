# The published recipe for CIFAR-FS: the defaults in config.py.
data:
  dataset: cifar-fs
pretrain:
  keep: last
  validate_every: 10
