# What --method r2d2 changes in any recipe.
text:
  encoder: none
metatrain:
  temperature: 0.1
validation:
  align: false
