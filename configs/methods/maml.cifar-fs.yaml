# What --method maml also changes on CIFAR-FS, where each inner step costs a laptop dearly.
metatrain:
  options: {steps: 2, lr: 0.05}
  episodes_per_step: 2
