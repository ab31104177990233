# Swim forward (mujoco extra)
id: Swimmer-v5
