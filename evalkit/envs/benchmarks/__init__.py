"""Benchmarks that Gymnasium cannot play as they come. Importing one of these modules registers its ids."""
