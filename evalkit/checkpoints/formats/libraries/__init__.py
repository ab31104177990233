"""Training libraries whose agents share one shape: normaliser, encoder, memory and head."""
