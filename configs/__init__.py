"""The shipped presets, one folder per Hydra group."""
