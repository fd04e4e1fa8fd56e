"""A follower that falls behind names the real cause."""

from collections import Counter

from migrate.config.playbook import load_playbook
from migrate.follow.announcements import Announcer
from migrate.follow.readiness import FollowProgress
from migrate.follow.tables import TableProgress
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
    said = stalls_after((112, 100, 10, OUTAGE), (120, 105, 20, None), (135, 110, 30, None))
    assert [each.cause for each in said] == ["outage", "outage", "behind"]
