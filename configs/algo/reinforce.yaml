# One policy-gradient step a batch
name: reinforce
