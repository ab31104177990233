"""Every step of a run, as records."""
