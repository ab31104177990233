"""What is measured of an episode, and the summaries of it. Imports no torch."""
