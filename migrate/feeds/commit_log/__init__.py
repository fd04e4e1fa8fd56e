"""Cassandra's commit logs as a feed of changed keys.

`reader.py` runs on each node and spools the entries of the followed tables. `link.py` starts it and keeps in touch.
`mutations.py` finds the keys in the entries, `cluster_watch.py` tracks the nodes and the schema, and `feed.py` merges
it all.
"""

from migrate.feeds.commit_log.feed import open_commit_logs

__all__ = ["open_commit_logs"]
