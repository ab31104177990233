# Balance two poles (mujoco extra)
id: InvertedDoublePendulum-v5
