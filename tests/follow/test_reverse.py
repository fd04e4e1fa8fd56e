"""`follow --reverse` and `cutover --reverse --within`, under an application that writes to the rehearsal target."""

import random
import signal
import time
from itertools import count

import pyarrow.parquet as pq
import pytest

from tests.follow.following import WITHIN, Following
from tests.support.streams import use_streams

SCHEMA = """
    CREATE TABLE ks.wide (k int, c int, s int STATIC, v text, l list<int>, PRIMARY KEY (k, c));
    CREATE TABLE ks.hits (k int PRIMARY KEY, n counter);
    CREATE TABLE ks.spread (k int, c int, v int, private int, PRIMARY KEY (k, c))"""
TRANSFORMS = [{"shard": {"column": "bucket", "by": ["c"], "buckets": 3}}, {"drop": {"columns": ["private"]}}]


@pytest.fixture
def moved(trip, rehearse, monkeypatch):
    """Its hooks, and the rehearsal target. The playbook has no `follow` section, which the way back does not need."""
    service = use_streams(monkeypatch, rehearse(peers=0, ddl_seconds=0.05, shard_records=40))
    following = Following(trip)
    trip.playbook(target=service.url, follow=None, unknown_ttl="none")
    return following, service


def streams_on(trip, service):
    cql = f"SELECT * FROM system_schema_mcs.tables WHERE keyspace_name = '{trip.keyspace}'"
    while (rows := list(service.session.execute(cql))) and any(row.status != "ACTIVE" for row in rows):
        time.sleep(0.05)
    return {row.table_name for row in rows if row.cdc}


@pytest.mark.parametrize("eventful", [False, pytest.param(True, marks=pytest.mark.long)])
def test_the_way_back_under_a_writing_application(trip, moved, eventful):
    """An `eventful` one is also killed, and is first refused for its conflict."""
    following, service = moved
    trip.given(SCHEMA)
    keys = [(k, c) for k in range(6) for c in range(6)]
    trip.fill("INSERT INTO ks.wide (k, c, s, v, l) VALUES (?, ?, 0, 'old', [0])", keys)
    trip.fill("INSERT INTO ks.spread (k, c, v, private) VALUES (?, ?, 0, 7)", keys)
    trip.given("UPDATE ks.hits SET n = n + 5 WHERE k = 0; INSERT INTO ks.wide (k, c, v) VALUES (99, 0, 'old')")
    trip.playbook(tables={"spread": {"transforms": TRANSFORMS}})
    trip.migrate()
    trip("cutover")
    spread = trip.rows(trip.backend, "SELECT k, bucket, c FROM ks.spread")
    trip.on(service, "INSERT INTO ks.wide (k, c, v) VALUES (50, 0, 'before the stream')")
    trip.on(service, "UPDATE ks.wide SET v = 'target' WHERE k = 99 AND c = 0")
    trip.given("UPDATE ks.wide SET v = 'source' WHERE k = 99 AND c = 0")
    draw, numbers = random.Random(0), count()

    def write():
        n, k, c = next(numbers), draw.randrange(6), draw.randrange(8)
        sharded = "k = {} AND bucket = {} AND c = {}".format(*draw.choice(spread))
        statements = [
            f"INSERT INTO ks.wide (k, c, v) VALUES ({k}, {c}, 'new {n}')",
            f"UPDATE ks.wide SET l = l + [{n}] WHERE k = {k} AND c = {c}",
            f"UPDATE ks.wide SET v = 'if {n}' WHERE k = {k} AND c = {c} IF EXISTS",
            f"UPDATE ks.wide SET s = {n} WHERE k = {k}",
            f"DELETE FROM ks.wide WHERE k = {k} AND c {draw.choice(['=', '>'])} {c}",
            f"DELETE FROM ks.wide WHERE k = {k}" if n % 5 == 0 else f"DELETE s FROM ks.wide WHERE k = {k}",
            f"UPDATE ks.hits SET n = n + {c} WHERE k = {k}",
            f"UPDATE ks.spread SET v = {n} WHERE {sharded} IF EXISTS"
            if n % 7
            else f"DELETE FROM ks.spread WHERE {sharded}",
        ]
        trip.on(service, statements[n % len(statements)])
        time.sleep(0.1)

    def start():
        running = trip.start("follow", "--reverse")
        running.wait_until(lambda: "Ready to roll back" in running.stderr, 180)
        return running

    with following.application(write):
        running = start()
        assert streams_on(trip, service) == {"wide", "hits", "spread"}
        if eventful:
            running.wait_until(lambda: following.status().get("ready"))
            scanned_at = trip.status()["wide"]["followed_since_scan_at"]
            running.signal(signal.SIGKILL, group=True)
            running.wait()
            running = start()
            assert trip.status()["wide"]["followed_since_scan_at"] == scanned_at
            refused = following.cutover("--reverse", code=1)
            assert "--accept-conflicts" in refused["obstacles"][0] and not following.hooks_run()
        result = following.cutover("--reverse", "--accept-conflicts")
        assert result["recorded"] and result["freeze_seconds"] < WITHIN
        assert following.hooks_run() == ["freeze", "switch"]
        (conflict,) = pq.read_table(result["wide"]["file"]).to_pylist()
        assert conflict["primary_key"] == "k = 99 AND c = 0"
        assert running.wait().json["cut_over"]

    assert trip.given("SELECT v FROM ks.wide WHERE k = 99")[0].v == "source"
    trip.on(trip.backend, "UPDATE ks.wide SET v = 'source' WHERE k = 99 AND c = 0")
    trip.assert_same("wide", "hits")
    on_target = trip.rows(trip.backend, "SELECT k, c, v FROM ks.spread")
    assert trip.rows(trip.source, "SELECT k, c, v, private FROM ks.spread") == [(*row, 7) for row in on_target]
    assert {each["state"] for each in trip.status()["tables"]} == {"rolled back"}
    assert streams_on(trip, service) == set()


@pytest.mark.long
def test_a_writer_that_ignores_the_freeze_undo_and_the_way_back_by_scans(trip, moved):
    following, service = moved
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int); INSERT INTO ks.t (k, v) VALUES (0, -1)")
    trip.migrate()
    trip("cutover")
    trip("follow", "--reverse", "--until-ready")
    values = count()
    with following.application(
        lambda: trip.on(service, f"UPDATE ks.t SET v = {next(values)} WHERE k = 0"), obeys=False
    ):
        ignored = following.cutover("--reverse", code=1)
    assert "was written to" in ignored["obstacles"][0] and following.hooks_run() == ["freeze", "unfreeze"]
    assert trip.given("SELECT v FROM ks.t")[0].v >= 0

    trip("undo", "--yes")  # The row was written many times.
    assert trip.given("SELECT v FROM ks.t")[0].v == -1
    trip("verify", "--reverse", "--repair", "--overwrite", "--yes")
    trip.on(service, "INSERT INTO ks.t (k, v) VALUES (1, 1)")
    scanned = following.cutover("--reverse", within=600)
    assert "Every row compared" in [each["step"] for each in scanned["timeline"]]
    assert following.hooks_run() == ["freeze", "switch"] and streams_on(trip, service) == set()
    trip.assert_same("t")


@pytest.mark.long
def test_a_change_that_shows_after_the_go_is_reported_and_the_advice_carries_it_back(trip, moved):
    following, service = moved
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int); INSERT INTO ks.t (k, v) VALUES (0, -1)")
    trip.migrate()
    trip("cutover")
    trip("follow", "--reverse", "--until-ready")
    following.hooks(switch="rm frozen; sleep 2")  # which starts the application again on the wrong side
    values = count()
    with following.application(lambda: trip.on(service, f"UPDATE ks.t SET v = {next(values)} WHERE k = 0")):
        result = following.cutover("--reverse", code=3)
    assert result["recorded"] and "after the go" in result["left_to_do"]
    trip.given("INSERT INTO ks.t (k, v) VALUES (1, 1)")
    trip("cutover", "--reverse", "--undo")
    trip("sync", "--reverse", "--once", code=1)
    trip("cutover", "--reverse", "--accept-conflicts")
    assert trip.rows(trip.source, "SELECT * FROM ks.t") == [(0, next(values) - 1), (1, 1)]
