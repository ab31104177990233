# The DeepMind Control Suite's 28 benchmark tasks, from state (dmc extra)
name: dmc
version: "1"
source: The tasks are dm_control's suite.BENCHMARKING. Each has 1,000 steps that pay from 0 to 1.
protocol: {low: 0, high: 1000, episodes: 30}
tasks:
  - {name: acrobot-swingup, env: dmc/acrobot-swingup-v0}
  - {name: acrobot-swingup_sparse, env: dmc/acrobot-swingup_sparse-v0}
  - {name: ball_in_cup-catch, env: dmc/ball_in_cup-catch-v0}
  - {name: cartpole-balance, env: dmc/cartpole-balance-v0}
  - {name: cartpole-balance_sparse, env: dmc/cartpole-balance_sparse-v0}
  - {name: cartpole-swingup, env: dmc/cartpole-swingup-v0}
  - {name: cartpole-swingup_sparse, env: dmc/cartpole-swingup_sparse-v0}
  - {name: cheetah-run, env: dmc/cheetah-run-v0}
  - {name: finger-spin, env: dmc/finger-spin-v0}
  - {name: finger-turn_easy, env: dmc/finger-turn_easy-v0}
  - {name: finger-turn_hard, env: dmc/finger-turn_hard-v0}
  - {name: fish-upright, env: dmc/fish-upright-v0}
  - {name: fish-swim, env: dmc/fish-swim-v0}
  - {name: hopper-stand, env: dmc/hopper-stand-v0}
  - {name: hopper-hop, env: dmc/hopper-hop-v0}
  - {name: humanoid-stand, env: dmc/humanoid-stand-v0}
  - {name: humanoid-walk, env: dmc/humanoid-walk-v0}
  - {name: humanoid-run, env: dmc/humanoid-run-v0}
  - {name: manipulator-bring_ball, env: dmc/manipulator-bring_ball-v0}
  - {name: pendulum-swingup, env: dmc/pendulum-swingup-v0}
  - {name: point_mass-easy, env: dmc/point_mass-easy-v0}
  - {name: reacher-easy, env: dmc/reacher-easy-v0}
  - {name: reacher-hard, env: dmc/reacher-hard-v0}
  - {name: swimmer-swimmer6, env: dmc/swimmer-swimmer6-v0}
  - {name: swimmer-swimmer15, env: dmc/swimmer-swimmer15-v0}
  - {name: walker-stand, env: dmc/walker-stand-v0}
  - {name: walker-walk, env: dmc/walker-walk-v0}
  - {name: walker-run, env: dmc/walker-run-v0}
