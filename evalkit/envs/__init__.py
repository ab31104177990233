"""Batched TorchRL environments."""
