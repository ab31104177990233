"""Gymnasium's five classic-control tasks, stepped as arrays."""
