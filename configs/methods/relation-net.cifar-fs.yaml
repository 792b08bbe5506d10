# What --method relation-net also changes on CIFAR-FS. Its loss learns slowly when few pairs match.
metatrain:
  ways: 5
  episodes_per_step: 6
  lr: 5.0e-3
  tail_lr: 5.0e-4
