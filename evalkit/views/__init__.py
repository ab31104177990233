"""Results and sweeps as blocks. Imports no torch."""
