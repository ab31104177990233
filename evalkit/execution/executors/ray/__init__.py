"""``executor=ray``."""
