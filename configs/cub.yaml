# CUB with the laptop recipe for photos.
extends: photos
data:
  dataset: cub
