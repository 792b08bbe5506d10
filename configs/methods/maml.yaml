# What --method maml changes in any recipe.
text:
  encoder: none
metatrain:
  options: {lr_per_way: true}
  ways: 5
  queries: 5
  episodes_per_step: 4
validation:
  align: false
  episodes: 200
