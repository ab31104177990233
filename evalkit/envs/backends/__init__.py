"""The ways in which evalkit steps environments. Each has a function ``open_backend(settings, source)``."""
