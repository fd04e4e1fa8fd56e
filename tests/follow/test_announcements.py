"""A follower says when it is ready, and names the real cause when it falls behind."""

import math
from collections import Counter
from types import SimpleNamespace

from migrate import clock
from migrate.config.playbook import load_playbook
from migrate.follow.announcements import Announcer
from migrate.follow.queue import ChangeQueue, Entries, Stage
from migrate.follow.readiness import FollowProgress
from migrate.follow.tables import FollowedTable, TableProgress
from migrate.monitoring.events import EventStream
from migrate.state.table_record import Followed

OUTAGE = "an outage of the source (too few replicas are up)"


def stalls_after(*moments):
    """Each moment is the time, the time of the oldest change that waits, the keys that wait, and the outage."""
    events, said = EventStream("ks"), []
    events.listeners.append(said.append)
    announcer = Announcer(events, load_playbook(None, source="cassandra://127.0.0.1", keyspace="ks"))
    for now, oldest, keys, outage in moments:
        table = TableProgress("ks.t", Followed(1, 2), oldest, keys, 0, 0, [], [], None, None, now, Counter())
        announcer.update(FollowProgress(now, [table], now, [], 0, 0, 0, backwards=False), None, Counter(), outage)
    return [each for each in said if each.kind in ("stalled", "recovered")]


def test_a_table_is_not_ready_until_the_keys_from_a_scan_are_written_or_found_equal(monkeypatch):
    monkeypatch.setattr("migrate.follow.queue.CHECK_AFTER_SECONDS", -1)
    queue = ChangeQueue()
    table = FollowedTable(SimpleNamespace(name="ks.t"), "t", {False: queue}, Followed(1, 2))

    def is_ready():
        now = clock.now()
        return FollowProgress(now, [table.progress(now)], now, [], 0, 0, 0, backwards=False).status().ready

    queue.add_stored([Entries([b"equal", b"stale"], Stage.CHECK)], math.inf)
    assert not is_ready()
    queue.begin_checks(10)
    queue.found_different(b"stale", "a row")
    queue.end_checks(done=True)
    assert queue.in_doubt == 1 and not is_ready()
    queue.take_writes()
    queue.end_writes(done=True)
    assert is_ready()


def test_the_first_rejected_row_of_a_table_is_announced():
    events, said = EventStream("ks"), []
    events.listeners.append(said.append)
    announcer = Announcer(events, load_playbook(None, source="cassandra://127.0.0.1", keyspace="ks"))
    for rows in (0, 1, 2, 0, 3):
        rejected = [(False, b"key")] * rows
        table = TableProgress("ks.t", Followed(1, 2), 9, 0, 0, 0, rejected, [], None, None, 9, Counter())
        announcer.update(FollowProgress(9, [table], 9, [], 0, 0, 0, backwards=False), None, Counter(), None)
    notices = [each.message.partition(",")[0] for each in said if each.cause == "rejected"]
    assert notices == ["ks.t has 1 rejected row", "ks.t has 3 rejected rows"]


def test_an_outage_is_not_blamed_on_the_application():
    stalled, recovered = stalls_after(
        (106, 100, 10, OUTAGE), (112, 100, 20, None), (130, 100, 90, OUTAGE), (131, 125, 99, None), (132, 132, 0, None)
    )
    assert (stalled.cause, recovered.cause, recovered.kind) == ("outage", "outage", "recovered")
    assert OUTAGE in stalled.message


def test_an_outage_is_a_stall_even_if_no_more_keys_come_but_not_if_it_holds_nothing_up():
    assert [each.cause for each in stalls_after((106, 100, 1, OUTAGE), (112, 100, 1, OUTAGE))] == ["outage"]
    assert not stalls_after((106, 105, 1, OUTAGE), (160, 159, 1, OUTAGE))


def test_an_application_that_is_too_fast_is_still_named_after_an_outage():
    said = stalls_after((112, 100, 10, OUTAGE), (120, 105, 20, None), (135, 110, 30, None), (170, 140, 50, None))
    assert [each.cause for each in said] == ["outage", "outage", "behind"]


def test_keys_that_gather_for_a_moment_after_a_start_or_an_outage_are_no_stall():
    assert not stalls_after((149, 100, 55, None), (155, 100, 133, None), (165, 100, 700, None), (170, 169, 9, None))
