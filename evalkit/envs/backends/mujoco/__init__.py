"""Gymnasium's six MuJoCo locomotion tasks, with observations and rewards worked out as arrays."""
