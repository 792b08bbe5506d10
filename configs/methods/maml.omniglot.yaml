# What --method maml also changes on Omniglot.
metatrain:
  options: {steps: 2, lr: 0.05}
  ways: 5
  queries: 3
  episodes_per_step: 4
  epochs: 10
  steps_per_epoch: 1500
validation:
  ways: 5
  queries: 2
