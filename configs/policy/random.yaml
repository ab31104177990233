# Uniformly random actions
path: random
