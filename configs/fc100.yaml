# The published recipe for FC100: the defaults in config.py.
data:
  dataset: fc100
pretrain:
  keep: last
  validate_every: 10
