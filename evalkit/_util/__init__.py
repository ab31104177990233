"""Plumbing that knows nothing of reinforcement learning. Imports no torch."""

VERSION = "0.2.0"
