"""A running `follow` goes through changes of the source's schema with no command from a person."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.feeds.following import wait_for
from tests.support.future import integers_as_of
from tests.support.trips import pick


def test_a_new_column_and_table_are_followed_to_a_cut_over_and_back(following, rehearse):
    trip = following.trip
    trip.given(
        "CREATE TABLE ks.t (k int PRIMARY KEY, v int, old int); CREATE TABLE ks.other (k int PRIMARY KEY, v int)"
    )
    trip.fill("INSERT INTO ks.t (k, v, old) VALUES (?, ?, 1)", [(k, k) for k in range(20)])
    trip.given("INSERT INTO ks.t (k, v) VALUES (30, 3) USING TTL 9000; INSERT INTO ks.other (k, v) VALUES (1, 1)")
    trip.playbook(target=(service := rehearse(ddl_seconds=0.02)).url, unknown_ttl="none")
    running = following.start()  # which creates the tables too
    untouched = "SELECT k, WRITETIME(v) FROM ks.t WHERE k IN (30, 4, 5)"
    written_at = trip.rows(trip.backend, untouched)

    def wait_to_hear(words, after):
        """Waits until `follow` has said the words, after it has said the others."""
        running.wait_until(lambda: words in running.stderr.rpartition(after)[2] and after in running.stderr, 180)

    trip.given("""
        ALTER TABLE ks.other RENAME k TO id; ALTER TABLE ks.t DROP old; ALTER TABLE ks.t ADD a text;
        UPDATE ks.t SET a = 'new' WHERE k = 1; DELETE FROM ks.t WHERE k = 2;
        CREATE TABLE ks.later (k int PRIMARY KEY, v int); INSERT INTO ks.later (k, v) VALUES (1, 1)""")
    wait_to_hear(f"Copied {trip.keyspace}.later", after="`reset --table other --yes`")
    running.wait_until(lambda: following.status().get("waiting_for") == [stopped(trip)], 180)
    assert not following.status()["ready"] and "k is now called id" in trip.status()["other"]["problem"]
    running.wait_until(lambda: is_same(trip))
    assert trip.rows(trip.backend, untouched) == written_at
    assert f"A scan of {trip.keyspace}.later" not in running.stderr  # A new table has missed nothing.

    trip("reset", "--yes", "--table", "other")
    wait_to_hear("Ready to cut over", after="is no longer stopped")
    assert following.cutover()["go"] and running.wait().code == 0
    trip.assert_same("later", "other")

    trip.on(service, "UPDATE ks.t SET a = 'live' WHERE k = 30; DELETE FROM ks.t WHERE k = 1")
    assert pick(trip("sync", "--reverse", "--once")["t"], "inserted", "updated", "deleted") == (0, 1, 1)
    assert is_same(trip)


def test_a_column_that_is_dropped_and_added_again_during_the_freeze_prevents_the_go(following):
    trip = following.trip
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int); INSERT INTO ks.t (k, v) VALUES (1, 1)")
    following.hooks(freeze="touch frozen; while [ ! -e altered ]; do sleep 0.02; done")
    trip("follow", "--until-ready")
    with ThreadPoolExecutor() as pool:
        attempt = pool.submit(following.cutover, code=1)
        wait_for((following.folder / "frozen").exists)
        trip.given("ALTER TABLE ks.t DROP v; ALTER TABLE ks.t ADD v int")
        (following.folder / "altered").touch()
        assert not attempt.result()["go"]
    assert following.hooks_run() == ["freeze", "unfreeze"]

    trip("follow", "--until-ready")
    trip.assert_same("t")
    trip("undo", "--yes")
    assert trip.on(trip.backend, "SELECT v FROM ks.t") == [(1,)]


@pytest.mark.parametrize("command", [("sync", "--once"), ("follow", "--until-ready")], ids=lambda each: each[0])
def test_a_dropped_value_keeps_no_row_on_the_target_that_expires_on_the_source(following, rehearse, command):
    trip = following.trip
    trip.given("""
        CREATE TABLE ks.t (k int PRIMARY KEY, v int, a text);
        INSERT INTO ks.t (k, v) VALUES (1, 1) USING TTL 9000; UPDATE ks.t SET a = 'longer' WHERE k = 1;
        INSERT INTO ks.t (k, v, a) VALUES (2, 2, 'rewritten'); INSERT INTO ks.t (k, v, a) VALUES (3, 3, 'lasting');
        INSERT INTO ks.t (k, v, a) VALUES (4, 4, 'as long') USING TTL 9000""")
    trip.playbook(target=rehearse(ddl_seconds=0.02).url)
    trip.migrate()
    trip(*command)
    trip.given("ALTER TABLE ks.t DROP a")
    trip(*command)
    kept = "SELECT k, a FROM ks.t"
    assert dict(trip.on(trip.backend, kept)) == {1: None, 2: "rewritten", 3: "lasting", 4: "as long"}
    trip.given("INSERT INTO ks.t (k, v) VALUES (2, 5) USING TTL 9000")
    trip(*command)
    assert dict(trip.on(trip.backend, kept)) == {1: None, 2: None, 3: "lasting", 4: "as long"}
    for node in (trip.source, trip.backend):
        assert integers_as_of(node, f"SELECT k FROM {trip.keyspace}.t", int(time.time()) + 10_000) == [3]
    trip("undo", "--yes")
    assert dict(trip.on(trip.backend, kept))[2] == "rewritten"


def stopped(trip):
    return f"{trip.keyspace}.other has stopped, and `status` says why."


def is_same(trip):
    return trip.cells(trip.backend, "t", "k, v, a") == trip.cells(trip.source, "t", "k, v, a")
