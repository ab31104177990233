# Walk in a plane (mujoco extra)
id: Walker2d-v5
