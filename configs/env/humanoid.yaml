# Run upright (mujoco extra)
id: Humanoid-v5
