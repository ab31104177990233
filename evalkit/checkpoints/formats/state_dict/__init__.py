"""Bare weights, from whose names and shapes the network is worked out."""
