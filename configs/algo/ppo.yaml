# Several steps a batch on the clipped surrogate
name: ppo
