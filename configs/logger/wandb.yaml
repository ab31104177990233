# Weights & Biases (wandb extra)
name: wandb
