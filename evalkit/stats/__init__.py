"""Estimators and their intervals: pure, seeded functions on arrays."""
