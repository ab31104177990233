"""One small reader per checkpoint format."""
