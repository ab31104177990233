"""Step recorders and video: what a run keeps besides its episodes' totals."""
