# Gymnasium's five classic-control tasks
name: classic_control
source: >-
  Low is the mean of policy=random over 10,000 episodes at seed 0. High is the best mean in the RL Baselines3 Zoo's
  benchmark.md (commit 0088472).
tasks:
  - {env: Acrobot-v1, low: -498.9, high: -69.135}  # QR-DQN
  - {env: CartPole-v1, low: 22.3, high: 500.0}  # PPO and others
  - {env: MountainCar-v0, low: -200.0, high: -100.849}  # DQN
  - {env: MountainCarContinuous-v0, low: -33.1, high: 96.672}  # ARS
  - {env: Pendulum-v1, low: -1225.2, high: -151.855}  # TD3
