# Two players mark a grid of nine in turn, with action masks (pettingzoo extra)
id: classic/tictactoe-v3
