# Two players drop discs in turn, with action masks (pettingzoo extra)
id: classic/connect_four-v3
