"""The check of the playbook's `follow` section. It starts a reader of its own on every node, and then removes it."""

import uuid
from collections.abc import Collection

from migrate import clock
from migrate.cluster.health import Check, Status
from migrate.cluster.session import Session
from migrate.config.follow import FollowSettings
from migrate.errors import InputError
from migrate.feeds.api import Changes
from migrate.feeds.commit_log import open_commit_logs
from migrate.plurals import counted

_WAIT_SECONDS = 30.0  # longer than a log that is written at the usual sync period lags
_SLOW_SECONDS = 5.0
_ABANDON_HOURS = 0.05


def commit_log_check(source: Session, keyspace: str, tables: Collection[str], settings: FollowSettings) -> Check:
    return Check("source", "commit logs", *_try_readers(source, keyspace, tables, settings))


def _try_readers(source: Session, keyspace: str, tables: Collection[str], given: FollowSettings) -> tuple[Status, str]:
    settings = given.model_copy(update={"abandon_hours": _ABANDON_HOURS})
    try:
        feed = open_commit_logs(source, keyspace, tables, settings, f"check-{uuid.uuid4().hex[:8]}", None)
    except InputError as error:
        return Status.FAILED, str(error)
    try:
        began, changes = clock.now(), Changes()
        while changes.complete_until < began and clock.now() - began < _WAIT_SECONDS:
            changes = feed.take(1, 10_000)
        lag = clock.now() - began
    finally:
        feed.close(finished=True)
    if changes.problems:
        return Status.FAILED, "\n".join(changes.problems)
    read = f"Read on {counted(len(changes.position.keys() & {node.host_id for node in source.members}), 'node')}"
    if lag > _SLOW_SECONDS:
        return Status.WARNING, (
            f"{read}, but writes show only after {lag:.0f} s or more, which a cut-over's freeze must wait out. With "
            "commit-log compression or direct I/O, a shorter commitlog_sync_period shortens that."
        )
    return Status.OK, f"{read}, with a lag of {lag:.1f} s."
