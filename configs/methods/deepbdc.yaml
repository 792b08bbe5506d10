# What --method deepbdc changes in any recipe.
text:
  encoder: none
metatrain:
  temperature: 10
validation:
  align: false
