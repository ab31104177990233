# Hop on one leg (mujoco extra)
id: Hopper-v5
