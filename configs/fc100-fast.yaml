# FC100 with CIFAR-FS's recipe for one GPU. Untrained.
extends: cifar-fs-fast
data:
  dataset: fc100
