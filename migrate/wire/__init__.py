"""The Cassandra native protocol, as far as moving rows needs it."""
