# What --method feat changes in any recipe.
text:
  encoder: none
metatrain:
  metric: euclidean
  temperature: 16
validation:
  align: false
