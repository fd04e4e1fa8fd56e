"""Measurements against real Cassandra nodes. See docs/development.md."""
