"""Amazon Keyspaces as data and pure functions."""
