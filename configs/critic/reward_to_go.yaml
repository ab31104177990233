# No value network and no baseline
name: reward_to_go
