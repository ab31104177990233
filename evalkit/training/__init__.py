"""The actor-critic trainer. Evaluation never imports it."""
