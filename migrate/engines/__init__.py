"""The coordinator, its budget, and the workers that it feeds."""
