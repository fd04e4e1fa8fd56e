"""A local stand-in for Amazon Keyspaces, and the Cassandra nodes behind it."""
