# What --method frn also changes on CIFAR-FS.
metatrain:
  options: {orthogonality: 0} # Summed over 20 ways, this loss would swamp the other.
  tail_lr: 5.0e-4 # Pre-training did not shape the patches for it.
