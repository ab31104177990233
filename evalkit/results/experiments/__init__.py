"""Experiments: methods by tasks by training runs, summed up as a paper does."""
