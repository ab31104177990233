"""Observation statistics that come with a checkpoint."""
