"""Every setting, its type and its default."""
