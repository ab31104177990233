# Which checkpoint first reaches evaluator.reward_threshold?
name: threshold
