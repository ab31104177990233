"""Policies as TensorDict modules: normaliser, encoder, network and action head."""
