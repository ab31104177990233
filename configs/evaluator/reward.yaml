# How much return does the policy get?
name: reward
