# FC100 with CIFAR-FS's laptop recipe. Untrained.
extends: cifar-fs-cpu
data:
  dataset: fc100
