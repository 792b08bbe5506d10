# What --method protonet also changes on CIFAR-FS, where pre-trained features lie far apart.
metatrain:
  temperature: 32
