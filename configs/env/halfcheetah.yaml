# Run in a plane (mujoco extra)
id: HalfCheetah-v5
