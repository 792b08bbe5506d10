# What --method am3 changes in any recipe.
metatrain:
  metric: euclidean
  temperature: 32
  lr: 1.0e-3
validation:
  align: false
