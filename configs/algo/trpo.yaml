# One step a batch within a trust region
name: trpo
