# Six MuJoCo locomotion tasks (mujoco extra)
name: mujoco
source: >-
  Low is the mean of policy=random over 200 episodes at seed 0. High is the best mean in the RL Baselines3 Zoo's
  benchmark.md (commit 0088472), which was measured on the tasks' v3.
tasks:
  - {env: Ant-v5, low: -53.1, high: 5813.274}  # TD3
  - {env: HalfCheetah-v5, low: -276.0, high: 12089.939}  # TQC
  - {env: Hopper-v5, low: 16.9, high: 3754.199}  # TQC
  - {env: Humanoid-v5, low: 115.3, high: 7239.320}  # TQC
  - {env: Swimmer-v5, low: -0.3, high: 365.663}  # TRPO
  - {env: Walker2d-v5, low: 1.1, high: 4933.148}  # TRPO
