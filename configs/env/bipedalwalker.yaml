# Walk on two legs (box2d extra)
id: BipedalWalker-v3
