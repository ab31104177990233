"""``executor=local``."""
