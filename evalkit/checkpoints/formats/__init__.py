"""A module or folder for each checkpoint format. ``known`` registers them."""
