"""Torch's global random state, and the keys of TensorDicts."""
