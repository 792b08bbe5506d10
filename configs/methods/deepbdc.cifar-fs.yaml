# What --method deepbdc also changes on CIFAR-FS. Pre-training did not shape the patches for it.
metatrain:
  lr: 5.0e-3
  tail_lr: 5.0e-4
