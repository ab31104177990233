# Cross a slippery 8x8 lake
id: FrozenLake8x8-v1
