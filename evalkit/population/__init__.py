"""Scores a population of agents, one generation at a time."""
