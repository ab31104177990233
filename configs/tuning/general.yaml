# For any environment without a tuning of its own
all:
  network: {hidden: [64, 64], activation: tanh, gru_size: 32}
  algo: {normalize_advantages: true}
  train: {min_steps: 4096, slack_steps: 1000, streams: 8, normalize: true}
learned:
  critic: {learning_rate: 0.01, steps: 20, rescale: true}
reinforce:
  algo: {learning_rate: 0.01}
ppo:
  algo: {learning_rate: 0.003}
trpo:
  algo: {damping: 0.01}
