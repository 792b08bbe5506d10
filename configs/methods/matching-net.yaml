# What --method matching-net changes in any recipe.
text:
  encoder: none
metatrain:
  temperature: 0.1
validation:
  align: false
