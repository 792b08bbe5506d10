# What --method semfew changes in any recipe.
metatrain:
  tune: prompt  # With no prompt, nothing in the network is trained.
  temperature: 0.1
  queries: 7
  weight_decay: 0
validation:
  align: false
