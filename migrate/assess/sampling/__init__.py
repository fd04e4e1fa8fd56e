"""Row sizes from a live source, and estimates for the whole table."""
