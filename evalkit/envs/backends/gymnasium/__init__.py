"""Any Gymnasium or Gym-like environment, an instance to each slot."""
