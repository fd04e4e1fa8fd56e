"""What the tests of the commit-log feed share."""

import struct
import time
from contextlib import contextmanager

from migrate import clock
from migrate.config.follow import FollowSettings
from migrate.feeds.api import Changes
from migrate.feeds.commit_log import open_commit_logs
from tests.support.sessions import connect
from tests.support.strategies import pack_cells


def number(value):
    return struct.pack(">i", value)


def key(*values):
    return pack_cells(number(each) if isinstance(each, int) else each for each in values)


@contextmanager
def following(node, keyspace, tables, section, position=None, finished=True, name="test"):
    with connect(node.url) as session:
        feed = open_commit_logs(session, keyspace, tables, FollowSettings(**section), name, position)
    try:
        yield feed
    finally:
        feed.close(finished=finished)


def take_until(feed, done, seconds=90):
    """Add up what the feed gives until `done` accepts the total."""
    total, deadline = Changes(), time.monotonic() + seconds
    while not done(total):
        assert time.monotonic() < deadline, (total.problems, total.gaps)
        changes = feed.take(0.5, 10_000)
        for name, table in changes.tables.items():
            total.tables[name].update(table)
        total.gaps += changes.gaps
        total.writes += changes.writes
        assert changes.complete_until >= total.complete_until
        total.position, total.complete_until, total.problems = (
            changes.position,
            changes.complete_until,
            changes.problems,
        )
    return total


def drain(feed):
    """Everything that the feed says was written before now, and no waiting beyond what `complete_until` asks for."""
    now = clock.now()
    return take_until(feed, lambda total: total.complete_until >= now)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return value
