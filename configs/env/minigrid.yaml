# MiniGrid with its view and mission as one vector; env.id picks the level (minigrid extra)
id: MiniGrid-Empty-5x5-v0
wrappers:
  - {_target_: minigrid.wrappers.FlatObsWrapper}
# Reaching the goal pays at least 0.1, and failing pays nothing.
success_return: 0.05
