# What --method relation-net changes in any recipe.
text:
  encoder: none
metatrain:
  lr: 1.0e-3
validation:
  align: false
