"""Episodes, replayed into videos."""
