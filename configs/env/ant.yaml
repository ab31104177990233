# Run on four legs (mujoco extra)
id: Ant-v5
