"""What a migration would break, cost and take."""
