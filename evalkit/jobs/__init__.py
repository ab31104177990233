"""Runs as they live on disk: output folders, resuming, sweeps and suites."""
