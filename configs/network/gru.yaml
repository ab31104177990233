# A GRU in front of the MLP, for tasks that need memory
name: gru
