# Reach a target (mujoco extra)
id: Reacher-v5
