"""Plumbing that knows nothing of reinforcement learning. Imports no torch."""
