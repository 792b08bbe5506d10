# What --method anil changes in any recipe.
text:
  encoder: none
validation:
  align: false
