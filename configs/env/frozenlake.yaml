# Cross a slippery 4x4 lake
id: FrozenLake-v1
