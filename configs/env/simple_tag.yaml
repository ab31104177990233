# Three chasers, adversary_*, hunt agent_0 (pettingzoo extra)
id: mpe/simple_tag-v4
