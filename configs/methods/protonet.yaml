# What --method protonet changes in any recipe.
text:
  encoder: none
metatrain:
  temperature: 1
validation:
  align: false
