"""Evaluators: each asks the loop for episodes and turns them into a result."""
