# miniImageNet at 84 px, with CIFAR-FS's recipe for one GPU. Untrained.
extends: cifar-fs-fast
data:
  dataset: mini-imagenet
model:
  image_size: 84
  stem: strided
pretrain:
  augment: {min_crop_area: 0.25, shift: 0}
metatrain:
  augment: {min_crop_area: 0.5, shift: 0}
test:
  augment: {min_crop_area: 0.5, shift: 0}
