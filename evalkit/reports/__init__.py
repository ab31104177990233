"""Results as documents for people and for CI systems."""
