"""Bars that a run must clear, and the verdict on them."""
