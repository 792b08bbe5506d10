# What --method baseline++ changes in any recipe.
text:
  encoder: none
metatrain:
  temperature: 0.1
validation:
  align: false
