# What --method frn changes in any recipe.
text:
  encoder: none
metatrain:
  temperature: 0.05
validation:
  align: false
