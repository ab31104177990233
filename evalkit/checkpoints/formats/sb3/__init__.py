"""Stable-Baselines3 and sb3-contrib models, read without either library."""
