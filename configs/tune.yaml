# The default for `fsp tune`. A step costs one pass of every class's prompt through the text encoder, whatever
# the batch, so this takes few, large steps on all the cached features.
knowledge:
  context_tokens: 16 # SigLIP pads every prompt to 64 tokens, so these cost nothing.
  context_words: a photo of a
  strength: 0.1 # Chosen on validation images. The paper's is 0.001.
tune:
  epochs: 40 # With fewer, the prompts do not fit classes whose names tell the model little.
  batch_size: 4096
  optimizer: adamw
  lr: 1.0e-3
  context_lr: 0.3
  betas: [0.5, 0.7] # The first gradients are by far the largest, and would damp every later step.
  probes: gradient
  views: 2
  augment: {min_crop_area: 0.5}
