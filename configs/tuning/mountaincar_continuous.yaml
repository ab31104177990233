# For MountainCarContinuous-v0
all:
  network: {hidden: [32, 32], activation: tanh, gru_size: 32}
  algo: {normalize_advantages: true}
  train:
    threshold: 95
    min_steps: 3200
    slack_steps: 400
    streams: 32
    eval_freq: 40000
    normalize: true
    eval_episodes: 100
learned:
  critic: {learning_rate: 0.01, steps: 10, rescale: true}
reinforce:
  algo: {learning_rate: 0.02}
ppo:
  algo: {learning_rate: 0.01, clip: 0.3}
trpo:
  algo: {damping: 0.01, max_kl: 0.03}
