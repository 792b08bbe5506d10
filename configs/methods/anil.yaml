# What --method anil changes in any recipe.
text:
  encoder: none
metatrain:
  options: {lr_per_way: true}
validation:
  align: false
