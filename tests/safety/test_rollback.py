"""A rollback writes only what the application changed on the target."""

import gzip
import signal
import time

import pytest

from tests.support.future import integers_as_of
from tests.support.trips import left, pick

ROLLBACK = "verify", "--reverse", "--repair", "--delete-extra", "--yes"
BIG = bytes(2**20)


def test_a_table_that_was_never_cut_over_is_not_touched(trip, service, numbers):
    numbers("a", "b")
    trip.migrate()
    trip.playbook(tables={"b": {"skip": True}})
    trip("cutover")
    trip.playbook(tables=None)
    trip.given(
        "INSERT INTO ks.b (k, v) VALUES (9, 9); UPDATE ks.b SET v = -1 WHERE k = 1; DELETE FROM ks.b WHERE k = 2"
    )
    trip.on(service, "UPDATE ks.a SET v = 7 WHERE k = 0")
    live = trip.cells(trip.source, "b")
    assert [each["name"] for each in trip(*ROLLBACK)["tables"]] == [f"{trip.keyspace}.a"]
    assert trip.cells(trip.source, "b") == live
    trip.assert_same("a")
    assert "No cut-over is on record" in trip(*ROLLBACK, "--table", "b", code=2)["error"]


def test_the_transforms_on_record_are_used_whatever_the_playbook_says(trip, service):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, body blob, name text)")
    trip.fill("INSERT INTO ks.t (k, body, name) VALUES (?, 0x0101, 'a')", [(k,) for k in range(5)])
    (own := trip.cli.folder / "upper.py").write_text(
        "from migrate.plan.rows import RowTransform\n"
        "class Marked(RowTransform):\n"
        "    mark: str\n"
        "    def row(self, row): row['name'] = self.mark + row['name']\n"
        "    def undo_row(self, row): row['name'] = row['name'].removeprefix(self.mark)\n"
    )
    transforms = [{"compress": {"columns": ["body"]}}, {"python": {"file": "upper.py", "mark": "${MARK_SECRET}"}}]
    trip.playbook(tables={"t": {"transforms": transforms}})
    secret = {"MARK_SECRET": "pepper-and-salt"}
    for command in ("create", "copy", "cutover"):
        trip(command, env=secret)
    assert (trip.directory / "state" / trip.keyspace / "playbook.yaml").read_text().count("${MARK_SECRET}") == 1
    trip.playbook(tables=None)
    own.unlink()
    trip.on(service, f"UPDATE ks.t SET body = 0x{gzip.compress(b'new').hex()}, name = 'pepper-and-saltb' WHERE k = 0")
    assert "MARK_SECRET" in trip(*ROLLBACK, code=2)["error"]
    trip(*ROLLBACK, env=secret)
    assert trip.rows(trip.source, "SELECT * FROM ks.t") == [(0, b"new", "b"), *((k, b"\1\1", "a") for k in range(1, 5))]
    assert b"pepper" not in (trip.directory / "state" / trip.keyspace / "journal.sqlite").read_bytes()


def test_a_rejected_row_is_absent_from_the_target_and_keeps_its_original(trip, service):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, state text, body blob)")
    trip.fill("INSERT INTO ks.t (k, state) VALUES (?, 'public')", [(1,), (2,)])
    trip.migrate()
    trip.fill("UPDATE ks.t SET state = 'revoked', body = ? WHERE k = 1", [(BIG,)])
    assert "1 difference" in trip("cutover", "--accept-rejected", code=1)["obstacles"][0]
    assert trip("sync", "--once", code=1)["t"]["rejected"] == 1
    assert trip.rows(trip.backend, "SELECT k, state FROM ks.t") == [(2, "public")]
    assert trip.status()["t"]["rows_rejected"] == 1
    trip("cutover", "--accept-rejected")
    trip(*ROLLBACK)
    assert trip.rows(trip.source, "SELECT k, state, body FROM ks.t") == [(1, "revoked", BIG), (2, "public", None)]


def test_a_row_that_a_transform_now_fails_on_is_absent_too(trip, service):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v bigint); INSERT INTO ks.t (k, v) VALUES (1, 1)")
    trip.playbook(tables={"t": {"transforms": [{"cast": {"columns": {"v": "int"}}}]}})
    trip.migrate()
    trip.given(f"UPDATE ks.t SET v = {2**40} WHERE k = 1")
    assert not trip("cutover", "--accept-rejected", code=1)["go"]
    trip("verify", "--repair", code=1)
    assert trip.count(trip.backend, "t") == 0
    assert trip("cutover", "--accept-rejected")["go"]


@pytest.mark.parametrize("command", [["copy"], ["verify", "--repair"]])
def test_a_row_refused_at_its_second_statement_is_not_left_half_written(trip, command):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int, brief blob)")
    trip("create")
    trip.on(trip.backend, "CREATE INDEX ON ks.t (brief)")  # which refuses a value of over 64 KB
    trip.given("INSERT INTO ks.t (k, v) VALUES (1, 1); INSERT INTO ks.t (k, v) VALUES (2, 2)")
    trip.fill("UPDATE ks.t USING TTL 900 SET brief = ? WHERE k = 1", [(bytes(70_000),)])
    trip(*command, code=1)
    assert trip.rows(trip.backend, "SELECT k FROM ks.t") == [(2,)]


def test_a_target_that_is_still_in_use_after_the_rollback_is_not_overwritten(trip, numbers):
    numbers("t")
    trip.migrate()
    trip("cutover")
    trip("cutover", "--reverse")
    trip.on(trip.backend, "UPDATE ks.t SET v = -1 WHERE k = 1")
    for command in (["sync", "--once"], ["verify", "--repair"]):
        assert "may still be using the target" in trip(*command, code=1)["t"]["notes"][0]
    trip("cutover", "--reverse", "--undo")
    trip("sync", "--reverse", "--once")
    assert trip.given("SELECT v FROM ks.t WHERE k = 1") == [(-1,)]


def test_a_counter_that_the_target_refused_is_kept(trip, service):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, n counter); UPDATE ks.t SET n = n + 5 WHERE k IN (1, 2, 3)")
    trip("create")
    trip.on(trip.backend, "UPDATE ks.t SET n = n + 1 WHERE k = 1; DELETE n FROM ks.t WHERE k = 1")  # stuck for good
    trip.playbook(settle_seconds=0)
    assert trip("copy", code=1)["t"]["rows_rejected"] == 1
    trip("cutover", "--accept-rejected")
    trip.on(service, "UPDATE ks.t SET n = n + 2 WHERE k = 2")
    trip(*ROLLBACK)
    assert trip.rows(trip.source, "SELECT * FROM ks.t") == [(1, 5), (2, 7), (3, 5)]


def test_unchanged_cells_and_elements_keep_their_expiries(trip, service):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, name text, age int, tokens set<text>)")
    since = time.time()
    trip.given("UPDATE ks.t USING TTL 3600 SET tokens = {'x'}, age = 1 WHERE k IN (1, 2)")
    trip.migrate()
    trip("cutover")
    stamps = trip.on(trip.source, "SELECT WRITETIME(age) FROM ks.t")
    trip.on(service, "UPDATE ks.t SET name = 'new' WHERE k = 1")
    trip(*ROLLBACK)
    trip.on(service, "UPDATE ks.t SET tokens = tokens + {'y'} WHERE k = 2")
    assert "--unknown-ttl" in trip(*ROLLBACK, code=2)["t"]["errors"][0]
    trip(*ROLLBACK, "--unknown-ttl", "none")
    assert trip.on(trip.source, "SELECT WRITETIME(age) FROM ks.t") == stamps
    assert trip.element_ttls("t", "tokens", "WHERE k = 1", trip.source) == [left(3600, since)]
    assert trip.element_ttls("t", "tokens", "WHERE k = 2", trip.source) == [left(3600, since), None]
    trip.assert_same("t")
    trip.given("DELETE name, age, tokens FROM ks.t WHERE k = 1")
    assert trip.count(trip.source, "t") == 1  # so the rollback gave the row no marker


def test_the_ttl_transform_goes_back_with_the_playbook_unedited(trip, service):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, at timestamp, v int)")
    now = int(time.time() * 1000)
    trip.fill("INSERT INTO ks.t (k, at, v) VALUES (?, ?, 0)", [(1, 0), (2, now), (3, now)])
    trip.playbook(tables={"t": {"transforms": [{"ttl": {"set": "1d", "from": "at"}}]}})
    trip.migrate()
    trip("cutover")
    since = time.time()
    trip.on(service, "UPDATE ks.t SET v = 1 WHERE k = 3")
    trip(*ROLLBACK)
    assert trip.rows(trip.source, "SELECT k, v, TTL(at), TTL(v) FROM ks.t") == [
        (1, 0, None, None),
        (2, 0, None, None),
        (3, 1, None, left(86400, since)),
    ]
    assert trip("cutover", "--reverse")["go"]


def test_a_row_changed_on_both_sides_is_reported_and_kept(trip, service, numbers):
    numbers("t")
    trip.migrate()
    trip("cutover")
    trip.on(trip.backend, "UPDATE ks.t SET v = 10 WHERE k IN (0, 1, 4); DELETE FROM ks.t WHERE k = 2")
    trip.given("UPDATE ks.t SET v = 20 WHERE k IN (1, 2, 3, 9); UPDATE ks.t SET v = 10 WHERE k = 4")
    found = trip(*ROLLBACK, code=1)["t"]
    assert {each["primary_key"]: each["columns"] for each in found["differences"]} == {
        "k = 1": ["changed on both sides"],
        "k = 2": ["changed on both sides"],
        "k = 3": ["changed only on the original"],
        "k = 9": ["changed only on the original"],
    }
    kept = [(0, 10), (1, 20), (2, 20), (3, 20), (4, 10), (9, 20)]
    assert trip.rows(trip.source, "SELECT * FROM ks.t") == kept
    assert "--accept-conflicts" in trip("cutover", "--reverse", code=1)["obstacles"][0]

    assert trip(*ROLLBACK, "--overwrite", code=1)["t"]["conflicts"] == 1  # which the target never had
    assert trip.rows(trip.source, "SELECT * FROM ks.t") == [(0, 10), (1, 10), (3, 3), (4, 10), (9, 20)]
    trip("undo", "--yes")
    assert trip.rows(trip.source, "SELECT * FROM ks.t") == kept
    assert trip("cutover", "--reverse", "--accept-conflicts")["go"]
    assert "was rolled back" in trip(*ROLLBACK, code=2)["error"]
    assert [step["state"] for step in trip.status()["t"]["history"]][-2:] == ["cut over", "rolled back"]


def test_what_expires_after_the_cut_over_is_nobodys_change(trip, service):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int, brief int, m map<int, int>)")
    trip.given("CREATE TABLE ks.longer (k int PRIMARY KEY, v int)")
    trip.playbook(enable_ttl=True, tables={"longer": {"transforms": [{"ttl": {"set": "30d"}}]}})
    trip("create")
    trip.given("""
        UPDATE ks.t SET v = 0, m[0] = 0 WHERE k IN (1, 2, 3);
        UPDATE ks.t USING TTL 25 SET brief = 1, m[1] = 1 WHERE k IN (1, 2, 3);
        UPDATE ks.longer USING TTL 25 SET v = 0 WHERE k IN (1, 2)""")
    end = time.time() + 25
    trip("copy")
    trip("cutover")
    trip.on(service, "UPDATE ks.t SET v = 1 WHERE k = 1")
    trip.on(service, "UPDATE ks.longer SET v = 1 WHERE k = 1")
    trip.given("UPDATE ks.t SET m[2] = 2 WHERE k = 2")
    time.sleep(max(end + 1 - time.time(), 0))
    result = trip(*ROLLBACK, code=1)
    assert result["longer"]["conflicts"] == 0 and trip.rows(trip.source, "SELECT * FROM ks.longer") == [(1, 1)]
    found = result["t"]
    assert (
        found["not_checked"]
        and pick(found, "repaired", "conflicts") == (1, 1)
        and found["differences"][0]["primary_key"] == "k = 2"
    )
    assert trip.rows(trip.source, "SELECT k, v, m FROM ks.t") == [(1, 1, {0: 0}), (2, 0, {0: 0, 2: 2}), (3, 0, {0: 0})]


def test_a_killed_rollback_goes_on_without_false_conflicts(trip, service, numbers):
    numbers("t", rows=300)
    trip.migrate()
    trip("cutover")
    keys = [(k,) for k in range(300)]
    trip.fill("UPDATE ks.t SET v = -1 WHERE k = ?", keys, trip.backend)
    running = trip.start("sync", "--reverse", "--write-units", 30)
    running.wait_until(lambda: (-1,) in trip.on(trip.source, "SELECT v FROM ks.t"))
    running.signal(signal.SIGKILL, group=True)
    running.wait()
    assert "was killed" in trip.status()["keyspaces"][0]["last_error"]
    trip.fill("UPDATE ks.t SET v = -2 WHERE k = ?", keys, trip.backend)
    trip("sync", "--reverse", "--once")
    trip.assert_same("t")


def test_an_emptied_side_is_not_carried_to_the_other(trip, service, numbers):
    numbers("t", "u", rows=20)
    trip.migrate()
    trip("cutover")
    whole = trip.cells(trip.source, "t")
    trip.on(trip.backend, "TRUNCATE ks.t")
    trip.given("TRUNCATE ks.u")
    held = trip("sync", "--reverse", "--once", code=1)
    assert held["t"]["held"] and trip.cells(trip.source, "t") == whole
    assert (
        "20 rows that changed on the original" in trip("cutover", "--reverse", "--table", "u", code=1)["obstacles"][0]
    )
    assert trip("copy", "--reverse", "--table", "u")["u"]["rows_written"] == 20
    assert trip("sync", "--reverse", "--once", "--yes")["t"]["deleted"] == 20
    trip("undo", "--yes")
    assert trip.cells(trip.source, "t") == trip.cells(trip.source, "u") == whole


def test_a_table_made_on_the_target_blocks_the_rollback(trip, service, numbers):
    numbers("t")
    trip.migrate()
    trip("cutover")
    trip.on(service, "CREATE TABLE ks.later (k int PRIMARY KEY)")
    (obstacle,) = trip("cutover", "--reverse", code=1)["obstacles"]
    assert f"{trip.keyspace}.later is only on the target" in obstacle
    assert trip("cutover", "--reverse", "--ignore-table", "later")["go"]


def test_a_second_attempt_follows_a_rollback(trip, service, numbers):
    numbers("t")
    trip.migrate()
    trip("cutover")
    trip.on(service, "INSERT INTO ks.t (k, v) VALUES (7, 7)")
    assert "has changes in" in trip("cutover", "--undo", code=2)["error"]
    trip("sync", "--reverse", "--once")
    trip("cutover", "--reverse")
    trip.given("DELETE FROM ks.t WHERE k IN (0, 7); UPDATE ks.t SET v = 9 WHERE k = 1")
    trip("sync", "--once")
    trip("cutover")
    trip.assert_same("t")
    assert [row["primary_key"] for row in trip.files("overwritten", "t")] == ["k = 1"]
    assert trip("cutover", "--undo")["undone"]


def test_undo_never_deletes_a_counter(trip):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, a counter, b counter); UPDATE ks.t SET a = a + 1 WHERE k = 1")
    trip.migrate()
    trip("cutover")
    trip.on(trip.backend, "UPDATE ks.t SET b = b + 1 WHERE k IN (1, 2)")
    trip("sync", "--reverse", "--once")
    trip("undo", "--yes")
    trip("cutover", "--reverse", "--accept-conflicts")
    trip.given("UPDATE ks.t SET b = b + 10 WHERE k IN (1, 2)")
    assert trip.rows(trip.source, "SELECT * FROM ks.t") == [(1, 1, 10), (2, None, 10)]
    assert "`undo` has taken" in trip("sync", "--once", code=1)["t"]["notes"][0]


def test_what_a_rollback_itself_does_to_the_original_is_no_conflict(trip, service):
    trip.given("""
        CREATE TABLE ks.f (k int, c int, s int STATIC, kept boolean, PRIMARY KEY (k, c));
        INSERT INTO ks.f (k, c, s, kept) VALUES (1, 1, 1, true);
        INSERT INTO ks.f (k, c, s, kept) VALUES (2, 1, 2, false);
        CREATE TABLE ks.sharded (k int, c int, v int, PRIMARY KEY (k, c))""")
    chosen = {"f": {"filter": {"where": "kept = true"}}, "sharded": {"shard": {"buckets": 4}}}
    trip.playbook(tables={name: {"transforms": [each]} for name, each in chosen.items()})
    trip.migrate()
    trip("cutover")
    trip.on(
        service,
        """UPDATE ks.f SET kept = false WHERE k = 1 AND c = 1; INSERT INTO ks.f (k, c, kept) VALUES (2, 2, true);
        INSERT INTO ks.sharded (k, bucket, c, v) VALUES (1, 99, 1, 1)""",
    )
    trip("sync", "--reverse", "--once")
    assert trip("cutover", "--reverse")["go"]
    assert trip.rows(trip.source, "SELECT * FROM ks.f") == [(1, 1, 1, False), (2, 1, 2, False), (2, 2, 2, True)]
    assert trip.rows(trip.source, "SELECT * FROM ks.sharded") == [(1, 1, 1)]


def test_a_cassandra_target_gives_back_the_expiries_of_keys_and_elements(trip):
    began = time.time()
    trip.given("""
        CREATE TABLE ks.t (k int PRIMARY KEY, v int, m map<int, int>);
        INSERT INTO ks.t (k) VALUES (1) USING TTL 600; INSERT INTO ks.t (k) VALUES (2);
        INSERT INTO ks.t (k, v) VALUES (3, 1) USING TTL 600; INSERT INTO ks.t (k) VALUES (4) USING TTL 600""")
    trip.fill("INSERT INTO ks.t (k, m) VALUES (?, {1: 1, 2: 2})", [(k,) for k in range(5, 10)])
    trip.fill("UPDATE ks.t USING TTL 600 SET m[1] = 1 WHERE k = ?", [(7,), (8,), (9,)])
    trip.migrate()
    trip("cutover")
    trip.on(
        trip.backend,
        """INSERT INTO ks.t (k) VALUES (1); INSERT INTO ks.t (k) VALUES (2) USING TTL 2000;
        INSERT INTO ks.t (k) VALUES (3); UPDATE ks.t USING TTL 2000 SET m = {1: 1, 2: 2} WHERE k = 5;
        UPDATE ks.t USING TTL 2000 SET m[1] = 1 WHERE k = 6; UPDATE ks.t SET m[1] = 1 WHERE k = 7;
        UPDATE ks.t USING TTL 2000 SET m[1] = 1 WHERE k = 8""",
    )
    assert trip("verify", "--reverse", code=1)["t"]["different"] == 7
    assert trip("sync", "--reverse", "--once")["t"]["updated"] == 7
    assert trip("cutover", "--reverse")["go"]
    found = [trip.element_ttls("t", "m", f"WHERE k = {k}", trip.source) for k in range(5, 10)]
    thousands = [[ttl and -(-(ttl - 10) // 1000) for ttl in ttls] for ttls in found]
    assert thousands == [[2, 2], [2, None], [None, None], [2, None], [1, None]]
    keys = f'SELECT k FROM "{trip.keyspace}".t'
    assert integers_as_of(trip.source, keys, int(began) + 1500) == [1, 2, 3, 5, 6, 7, 8, 9]
    assert integers_as_of(trip.source, keys, int(began) + 5000) == [1, 3, 5, 6, 7, 8, 9]
