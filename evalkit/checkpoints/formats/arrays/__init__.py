"""Plain NumPy data: Q-tables, and matrices that only their own script can play."""
