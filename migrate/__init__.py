"""Move Apache Cassandra clusters to Amazon Keyspaces. The Python API is in `migrate.steps`."""
