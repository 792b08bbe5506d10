# What --method meta-baseline changes in any recipe.
text:
  encoder: none
metatrain:
  temperature: 0.1
  backbone_lr: 1.0e-4
validation:
  align: false
