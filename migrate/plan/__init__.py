"""What happens to each table on its way to the target."""
