# A value network, with generalised advantage estimates
name: learned
