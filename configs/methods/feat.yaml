# What --method feat changes in any recipe.
text:
  encoder: none
metatrain:
  metric: euclidean
  temperature: 32
validation:
  align: false
