# What --method frn also changes on CIFAR-FS. Summed over 20 ways, this loss would swamp the other.
metatrain:
  options: {orthogonality: 0}
