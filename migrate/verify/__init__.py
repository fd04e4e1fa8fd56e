"""Compare the two sides, and mend the target."""
