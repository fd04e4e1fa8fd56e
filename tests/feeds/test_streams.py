"""The feed of a Keyspaces stream, against the rehearsal target. Time passes only when the feed sleeps."""

import struct
from contextlib import ExitStack

import pytest

from migrate.cluster.inventory import inventory
from migrate.cluster.login import Login
from migrate.cluster.session import Session
from migrate.errors import IncompleteError, InputError
from migrate.feeds.api import Changes
from migrate.feeds.streams import StreamFeed
from migrate.rehearsal.streams.server import URL_VARIABLE
from migrate.target.streams import stream_arns
from migrate.target.waiting import wait_active
from tests.support.rehearsal import ManualClock
from tests.support.strategies import pack_cells
from tests.support.streams import use_streams


class SleepingClock(ManualClock):
    sleep = ManualClock.advance


class Scene:
    def __init__(self, rehearsal, session, keyspace, clock, stack):
        self.rehearsal, self.session, self.keyspace, self.clock, self.stack = rehearsal, session, keyspace, clock, stack

    def open(self, position=None):
        table = inventory(self.session, self.keyspace).keyspaces[self.keyspace].tables["t"]
        feed = StreamFeed(self.session, [table], position, clock=self.clock)
        self.stack.callback(feed.close, finished=False)
        return feed

    def write(self, keys):
        for key in keys:
            self.session.query(f"INSERT INTO {self.keyspace}.t (k, c) VALUES ({key}, 0)")

    def drain(self, feed, most_keys=1000):
        """Everything up to the moment at which the feed says that it is complete until now."""
        now, seen = self.clock.now(), Changes()
        while seen.complete_until <= now:
            assert self.clock.now() < now + 120, seen
            latest = feed.take(0.5, most_keys)
            assert len(latest.tables["t"]) <= most_keys + 10
            seen.tables["t"].update(latest.tables["t"])
            seen.gaps += latest.gaps
            seen.position, seen.complete_until = latest.position, latest.complete_until
        return seen

    def arns(self):
        wait_active(self.session, self.keyspace, ["t"])
        return stream_arns(self.session, self.keyspace)


def packed(keys):
    return {pack_cells([struct.pack(">i", key), bytes(4)]) for key in keys}


@pytest.fixture
def scene(rehearse, target, keyspace_name, monkeypatch):
    target.create_keyspace(keyspace_name)
    target.session.execute(f"CREATE TABLE {keyspace_name}.t (k int, c int, PRIMARY KEY (k, c))")
    with ExitStack() as stack:

        def make(**options):
            clock = SleepingClock()
            rehearsal = use_streams(monkeypatch, rehearse(clock=clock, peers=0, ddl_seconds=0, **options))
            session = stack.enter_context(Session(Login(rehearsal.endpoint), "target"))
            return Scene(rehearsal, session, keyspace_name, clock, stack)

        yield make


def test_no_key_is_missed_across_shards_restarts_and_expired_iterators(scene):
    scene = scene(shard_records=12)
    feed = scene.open()
    scene.write(range(80))
    first = scene.drain(feed, most_keys=20)
    assert (first.tables["t"].rows, first.gaps) == (packed(range(80)), [])

    scene.write(range(80, 120))
    resumed = scene.open(first.position)
    scene.rehearsal.advance_clock(901)
    for each in (feed, resumed):
        seen = scene.drain(each)
        assert (seen.tables["t"].rows, seen.gaps) == (packed(range(80, 120)), [])

    other = scene.open()
    assert not scene.drain(other).tables["t"]
    other.close(finished=True)
    assert "t" in scene.arns()
    resumed.close(finished=True)
    assert scene.arns() == {}

    scene.clock.advance(1)
    stopped = [feed.take(1, 10) for _ in range(4)][-2:]
    assert stopped[0].complete_until == stopped[1].complete_until
    assert "turned off" in stopped[1].problems[0]
    assert "replaced" in scene.drain(scene.open(first.position)).gaps[0].cause


def test_lost_records_are_a_gap_and_reading_goes_on(scene):
    start, scene = scene, scene()
    feed = scene.open()
    scene.write(range(8))
    position = scene.drain(feed).position
    scene.write(range(8, 16))
    scene.rehearsal.advance_clock(86_401)
    scene.write([99])
    seen = scene.drain(scene.open(position))
    assert (seen.tables["t"].rows, {gap.tables for gap in seen.gaps}) == (packed([99]), {frozenset("t")})

    restarted = start()  # It has the same ARN, and none of the shards.
    assert "no longer has" in restarted.drain(restarted.open(seen.position)).gaps[0].cause


def test_a_late_record_makes_the_feed_wait_longer(scene):
    scene = scene(stream_delay_seconds=5)
    feed = scene.open()
    scene.write([1])
    for _ in range(7):
        feed.take(1, 10)
    scene.write([2])
    assert scene.drain(feed).tables["t"].rows == packed([2])


def test_a_stream_that_cannot_be_read_says_why(scene, monkeypatch):
    scene = scene()
    feed = scene.open()
    until = scene.drain(feed).complete_until
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    with pytest.raises(IncompleteError, match="permissions"):
        scene.open()
    scene.clock.advance(301)  # after which the feed renews its credentials
    stalled = feed.take(3, 10)
    assert stalled.complete_until == until
    assert "permissions" in stalled.problems[0]
    monkeypatch.delenv(URL_VARIABLE)
    with pytest.raises(InputError, match=URL_VARIABLE):
        scene.open()
