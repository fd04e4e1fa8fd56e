"""`follow` under an application that keeps writing, with both sides read back through the driver."""

import shutil
import signal
import time
from pathlib import Path
from random import Random

import pytest

from tests.support.trips import left, pick

SCHEMA = """
    CREATE TABLE ks.plain (k int PRIMARY KEY, v text, n int, tags set<int>, items list<int>);
    CREATE TABLE ks.wide (p int, a int, b text, s text STATIC, v int, w int, PRIMARY KEY (p, a, b))
        WITH CLUSTERING ORDER BY (a DESC, b ASC);
    CREATE TABLE ks.sharded (p int, a int, v int, PRIMARY KEY (p, a));
    CREATE TABLE ks.kept (p int, a int, s int STATIC, v int, PRIMARY KEY (p, a));
    CREATE TABLE ks.hits (k int PRIMARY KEY, n counter)
"""
TRANSFORMS = {
    "plain": {"transforms": [{"lookup": {"table": "by_n", "by": ["n"], "columns": ["v"]}}]},
    "sharded": {"transforms": [{"shard": {"column": "bucket", "by": ["a"], "buckets": 3}}]},
    "kept": {"transforms": [{"filter": {"where": "v < 3"}}]},
}
WRITES = """
    INSERT INTO ks.plain (k, v, n) VALUES ({k}, '{x}', {a})
    INSERT INTO ks.plain (k, v, n) VALUES ({k}, '{x}', {a}) IF NOT EXISTS
    UPDATE ks.plain SET n = {a} WHERE k = {k}
    UPDATE ks.plain USING TTL 9000 SET v = '{x}' WHERE k = {k}
    UPDATE ks.plain SET tags = tags + {{{a}}}, items = items + [{a}] WHERE k = {k}
    DELETE n, items FROM ks.plain WHERE k = {k}
    DELETE FROM ks.plain WHERE k = {k}
    INSERT INTO ks.wide (p, a, b, v, w) VALUES ({p}, {a}, '{b}', {x}, 1)
    INSERT INTO ks.wide (p, a, b, v) VALUES ({p}, {a}, '{b}', {x})
    UPDATE ks.wide SET s = '{x}' WHERE p = {p}
    DELETE s FROM ks.wide WHERE p = {p}
    DELETE FROM ks.wide WHERE p = {p} AND a = {a}
    DELETE FROM ks.wide WHERE p = {p} AND a > {a} AND a <= {b}
    DELETE FROM ks.wide WHERE p = {p} AND a = {a} AND b >= '{b}'
    DELETE FROM ks.wide WHERE p = {k}
    INSERT INTO ks.sharded (p, a, v) VALUES ({p}, {a}, {x})
    DELETE FROM ks.sharded WHERE p = {p} AND a >= {a} AND a < {b}
    DELETE FROM ks.sharded WHERE p = {k}
    INSERT INTO ks.kept (p, a, s, v) VALUES ({p}, {p}, {x}, {a})
    DELETE FROM ks.kept WHERE p = {p} AND a = {a}
    UPDATE ks.hits SET n = n + {x} WHERE k = {p}
    BEGIN BATCH UPDATE ks.plain SET n = {b} WHERE k = {k} INSERT INTO ks.sharded (p, a) VALUES ({p}, {b}) APPLY BATCH
""".strip().splitlines()


def random_write(trip, random):
    numbers = {"k": 12, "p": 3, "a": 6, "b": 6, "x": 1000}
    trip.given(random.choice(WRITES).format(**{name: random.randrange(most) for name, most in numbers.items()}))


def assert_transformed_alike(trip):
    trip.assert_same("plain", "wide", "hits")
    source, target = trip.source, trip.backend
    with_n = [row for row in trip.rows(source, "SELECT n, k, v FROM ks.plain") if row[0] is not None]
    assert trip.rows(target, "SELECT n, k, v FROM ks.by_n") == with_n
    assert trip.rows(target, "SELECT p, a, v FROM ks.sharded") == trip.rows(source, "SELECT p, a, v FROM ks.sharded")
    kept = [row for row in trip.rows(source, "SELECT p, a, s, v FROM ks.kept") if row[1] is not None and row[3] < 3]
    assert [row for row in trip.rows(target, "SELECT p, a, s, v FROM ks.kept") if row[1] is not None] == kept
    ttls = [trip.rows(node, "SELECT k, TTL(v) FROM ks.plain") for node in (source, target)]
    assert dict(ttls[1]) == {k: ttl and pytest.approx(ttl, abs=10) for k, ttl in ttls[0]}


@pytest.mark.parametrize("node", ["source_without_drops", "source41", "source311"])
def test_every_kind_of_write_arrives_through_a_kill_a_cut_over_and_a_rollback(following_from, request, node):
    following = following_from(request.getfixturevalue(node))
    trip, random = following.trip, Random(0)
    trip.given(SCHEMA)
    trip.playbook(tables=TRANSFORMS, unknown_ttl="none")
    for _ in range(60):
        random_write(trip, random)
    trip("create")
    with following.application(lambda: [random_write(trip, random) for _ in range(2)]):
        running = following.start()
        running.wait_until(lambda: following.status().get("ready"))
        verified_at = scan_times(trip)
        running.signal(signal.SIGKILL, group=True)
        running.wait()
        assert not following.status()["ready"]
        running = following.start()
        running.wait_until(lambda: following.status()["ready"])
        assert scan_times(trip) == verified_at and all(verified_at.values())
        result = following.cutover()
    assert result["go"] and following.hooks_run() == ["freeze", "switch"]
    assert_transformed_alike(trip)
    assert running.wait().json["cut_over"] and not following.readers()
    assert not list(Path(following.section["spool"]).glob("*/*"))
    assert "Go" in Path(following.folder, result["report"]).read_text()

    # The rollback knows the rows as they were at the go, so it finds only what has changed since.
    trip.on(trip.backend, "INSERT INTO ks.plain (k, v) VALUES (100, 'new'); DELETE FROM ks.wide WHERE p = 0")
    trip("sync", "--reverse", "--once")
    assert trip("cutover", "--reverse")["go"]
    trip.assert_same("plain", "wide", "hits")


def scan_times(trip):
    return {each["name"]: each["followed_since_scan_at"] for each in trip.status()["tables"]}


def test_a_gap_a_stray_row_a_rejected_row_and_a_truncation_are_each_dealt_with(following, rehearse):
    trip = following.trip
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v blob); CREATE TABLE ks.other (k int PRIMARY KEY, v int)")
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, 0x00)", [(k,) for k in range(300)])
    trip.given("INSERT INTO ks.other (k, v) VALUES (1, 1)")
    trip.playbook(target=rehearse(peers=1).url)
    trip("create")
    trip("follow", "--until-ready")

    # The readers and their spools are lost, and the target is changed behind the toolkit's back.
    following.close()
    shutil.rmtree(following.section["spool"])
    trip.on(trip.backend, "DELETE FROM ks.t WHERE k = 1; INSERT INTO ks.t (k, v) VALUES (-1, 0x01)")
    trip.given("DELETE FROM ks.t WHERE k = 2")
    trip.fill("UPDATE ks.t SET v = ? WHERE k = 3", [(bytes(1_100_000),)])
    assert "Not verified yet" in " ".join(following.cutover(code=1)["obstacles"]) and not following.hooks_run()
    running = following.start()
    running.wait_until(lambda: following.status().get("pending_keys") == 0 and following.status()["ready"])
    assert {row.k for row in trip.on(trip.backend, "SELECT k FROM ks.t")} == set(range(300)) - {2, 3}
    assert "k = -1" in [row["primary_key"] for row in trip.files("deleted", "t")]
    assert [row["primary_key"] for row in trip.files("rejects", "t") if row][-1] == "k = 3"
    assert "1 rejected row" in following.cutover(code=1)["obstacles"][0] and not following.hooks_run()

    began = time.time()
    trip.given("UPDATE ks.t USING TTL 5000 SET v = 0x03 WHERE k = 3; TRUNCATE ks.other")
    running.wait_until(lambda: "sync --once --yes --table other" in running.stderr)
    # The key is permanent and the value is not, so the key arrives first, in a statement of its own.
    running.wait_until(lambda: trip.on(trip.backend, "SELECT v FROM ks.t WHERE k = 3") == [(b"\x03",)])
    assert trip.on(trip.backend, "SELECT TTL(v) FROM ks.t WHERE k = 3")[0][0] == left(5000, began)
    assert trip.count(trip.backend, "other") == 1
    trip("sync", "--once", "--yes", "--table", "other")
    running.wait_until(lambda: running.stderr.count("Ready to cut over") > 1 and following.status()["ready"])
    assert following.cutover()["go"]
    trip.assert_same("t", "other")


def test_a_change_costs_one_write_however_often_it_is_made(following, rehearse):
    trip = following.trip
    trip.given("CREATE TABLE ks.t (p int, c int, v int, PRIMARY KEY (p, c))")
    trip.fill("INSERT INTO ks.t (p, c, v) VALUES (0, ?, 0)", [(c,) for c in range(1000)])
    trip.playbook(target=rehearse(peers=1).url)
    trip("create")
    trip("follow", "--until-ready")
    trip.fill("UPDATE ks.t SET v = ? WHERE p = 1 AND c = 1", [(v,) for v in range(500)])
    trip.fill("INSERT INTO ks.t (p, c, v) VALUES (2, ?, 0)", [(c,) for c in range(20)])
    trip.given("DELETE FROM ks.t WHERE p = 0 AND c >= 10 AND c < 15")
    running = following.start()
    assert following.cutover()["go"]
    trip.assert_same("t")
    written, deleted, write_units, read_units = pick(
        running.wait().json["tables"][0], "rows_written", "rows_deleted", "write_units", "read_units"
    )
    assert (written, deleted, write_units) == (21, 5, 26) and read_units < 50
