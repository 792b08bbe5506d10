# The default for a pretrained --backbone: a prompt in its last block, then the aligned head. No pre-training.
extends: photos
data:
  dataset: shapes
model:
  backbone: facebook/dinov2-small
pretrain:
  lr: 1.0e-5
  muon_lr: null
metatrain:
  tune: prompt
  epochs: 2
  steps_per_epoch: 40
  channel_lr: 5.0e-4
  cached_images: 40
validation:
  images_per_class: 60
test:
  views: 1
