# The default for `fsp tune`. A step costs one pass of every class's prompt through the text encoder, whatever
# the batch, so this takes few steps on large batches of cached features.
knowledge:
  context_tokens: 4
  context_words: a photo of a
tune:
  epochs: 20
  batch_size: 4096
  optimizer: adamw
  lr: 1.0e-3
  views: 2
  augment: {min_crop_area: 0.5}
