"""Simulators that step many environments in one call."""
