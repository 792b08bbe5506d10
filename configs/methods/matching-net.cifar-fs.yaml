# What --method matching-net also changes on CIFAR-FS. Softer attention makes more use of several shots.
metatrain:
  temperature: 0.2
