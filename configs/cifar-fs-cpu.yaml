# CIFAR-FS on a laptop: a small Visformer at 32 px, then a prompt trained on cached activations.
data:
  dataset: cifar-fs
model:
  backbone: visformer-conv
  mirror: true
prompt:
  scale: tokens
text:
  encoder: sbert
  centre: true
pretrain:
  epochs: 24
  batch_size: 128
  repeats: 1
  lr: 3.0e-3
  muon_lr: 0.03
  schedule: linear
  warmup: 0.05
  average: 0.05
  validate_every: 4
  rotations: 0.5
  augment: {min_crop_area: null, shift: 0.1, flip: true, randaugment: 0, cutout: 0}
knowledge:
  text_model: sentence-transformers/all-MiniLM-L6-v2
  context_words: a photo of a
  blend: 1
  definitions: true
  ancestors: true
metatrain:
  tune: support-tail
  epochs: 6
  steps_per_epoch: 50
  ways: 20
  schedule: cosine
  backbone_lr: 5.0e-4
  tail_lr: 1.0e-4 # Without names the queries' tail is tuned, and at a higher rate it overfits the base classes.
  text_noise: 2
  cached_views: 1
  augment: {min_crop_area: null, shift: 0.1, jitter: 0, flip: true}
validation:
  episodes: 1000
  images_per_class: 150
  align: true
test:
  augment: {min_crop_area: null, shift: 0.1, flip: true}
