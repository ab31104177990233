# Three agents cover three landmarks together (pettingzoo extra)
id: mpe/simple_spread-v4
