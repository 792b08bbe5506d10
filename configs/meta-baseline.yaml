# Meta-Baseline (Chen et al. 2021) on the laptop recipe: pre-training, then cosine episodes with no text.
extends: cifar-fs-cpu
text:
  encoder: none
metatrain:
  method: meta-baseline
  tune: backbone
  ways: 5
  temperature: 0.1
  backbone_lr: 1.0e-4
test:
  head: prototype
