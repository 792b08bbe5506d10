# What --method r2d2 also changes on CIFAR-FS, where pre-trained features are long.
metatrain:
  options: {penalty: 300}
  temperature: 0.04
