"""Sets results against each other."""
