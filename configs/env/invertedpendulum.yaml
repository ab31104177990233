# Balance a pole (mujoco extra)
id: InvertedPendulum-v5
