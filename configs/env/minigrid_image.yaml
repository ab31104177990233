# MiniGrid with only its 7x7x3 view; env.id picks the level (minigrid extra)
id: MiniGrid-Empty-5x5-v0
wrappers:
  - {_target_: minigrid.wrappers.ImgObsWrapper}
# Reaching the goal pays at least 0.1, and failing pays nothing.
success_return: 0.05
