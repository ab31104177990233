# Walk over obstacles (box2d extra)
id: BipedalWalkerHardcore-v3
