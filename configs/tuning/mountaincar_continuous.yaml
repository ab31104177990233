# For MountainCarContinuous-v0
all:
  # Only strong random pushes over whole episodes reach the flag before the policy learns to save fuel by standing still.
  network: {hidden: [32, 32], activation: tanh, gru_size: 32, initial_std: 6}
  algo: {normalize_advantages: true}
  train:
    threshold: 93
    min_steps: 3200
    slack_steps: 900
    streams: 32
    eval_freq: 50000
    normalize: true
    eval_episodes: 100
learned:
  critic: {learning_rate: 0.01, steps: 10, rescale: true}
reinforce:
  algo: {learning_rate: 0.02}
ppo:
  algo: {learning_rate: 0.01}
trpo:
  algo: {damping: 0.01, max_kl: 0.03}
