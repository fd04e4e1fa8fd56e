"""Starting and removing the readers of the source's commit logs."""

from collections.abc import Collection

from migrate.config.follow import FollowSettings
from migrate.config.playbook import Playbook
from migrate.errors import InputError
from migrate.feeds.api import Feed, Position
from migrate.feeds.commit_log import open_commit_logs
from migrate.follow.store import FollowStore
from migrate.state.journal import Journal
from migrate.steps.context import Migration
from migrate.target.handover import journal_id


def follow_settings(playbook: Playbook) -> FollowSettings:
    if playbook.follow is None:
        raise InputError(
            "Following needs a `follow:` section in the playbook, which says how to reach the nodes' commit logs. For "
            'example: `follow: {shell: [ssh, "cassandra@{address}"]}`. See docs/commit-log-readers.md.'
        )
    return playbook.follow


def open_feed(migration: Migration, journal: Journal, tables: Collection[str], position: Position | None) -> Feed:
    playbook = migration.playbook
    name = journal_id(journal)[:12]
    return open_commit_logs(migration.source, playbook.keyspace, tables, follow_settings(playbook), name, position)


def remove_readers(migration: Migration, journal: Journal) -> None:
    """Stops the readers on the nodes, removes their spools, and forgets what has been followed."""
    store = FollowStore(journal)
    position = store.position
    store.forget_all()
    if position is not None:
        open_feed(migration, journal, [], position).close(finished=True)
