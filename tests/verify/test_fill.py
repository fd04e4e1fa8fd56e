"""A repair writes a mostly missing table from a scan, and leaves a true record of the expiries that it wrote."""

import time
from unittest.mock import patch

import pytest

from migrate.config.playbook import load_playbook
from migrate.steps.context import Migration
from migrate.steps.verify import verify
from migrate.verify.fill import Fill
from migrate.verify.options import VerifyOptions
from tests.support.future import integers_as_of
from tests.support.trips import left, pick

ROWS, KEPT = 3000, 300


@pytest.fixture
def service(trip, rehearse):
    """A table that was copied to the rehearsal target, and has lost most of its rows there."""
    trip.given("CREATE TABLE ks.t (k int, c int, s int STATIC, v int, m map<int, int>, PRIMARY KEY (k, c))")
    insert = "INSERT INTO ks.t (k, c, s, v, m) VALUES (?, ?, 1, 1, {1: 1}) USING TTL 9000"
    trip.fill(insert, [divmod(n, 10) for n in range(ROWS)])
    service = rehearse()
    trip.playbook(target=service.url)
    trip.migrate()
    trip.fill("DELETE FROM ks.t WHERE k = ?", [(k,) for k in range(KEPT // 10, ROWS // 10)], trip.backend)
    return service


@pytest.mark.parametrize("folder", ["migration", "elsewhere"])
def test_missing_rows_cost_no_read_by_key(trip, service, folder):
    since = time.time()
    trip.given(
        "UPDATE ks.t USING TTL 700 SET m[1] = 1 WHERE k = 99 AND c = 0; DELETE v FROM ks.t WHERE k = 0 AND c = 0"
    )
    trip.on(trip.backend, "INSERT INTO ks.t (k, c, v) VALUES (-1, 0, 1)")
    before = service.stats()["read_units"]
    repaired = trip("verify", "--repair", "--delete-extra", "--dir", folder)["t"]
    # Another folder has no record of the maps' expiries in the rows that were there, and so writes those by key.
    rewritten = KEPT if folder == "elsewhere" else 1
    assert service.stats()["read_units"] - before < 0.2 * ROWS + 4 * rewritten
    assert pick(repaired["found"], "missing", "extra", "different") == (ROWS - KEPT, 1, rewritten)
    assert pick(repaired, "missing", "extra", "different", "target_rows") == (0, 0, 0, ROWS)
    trip.assert_same("t")
    assert trip.element_ttls("t", "m", "WHERE k = 99 AND c = 0") == [left(700, since)]
    trip("verify", "--dir", folder)
    trip.given("DELETE FROM ks.t WHERE k = 98 AND c = 0")
    assert pick(trip("sync", "--once", "--dir", folder)["t"], "inserted", "updated", "deleted") == (0, 0, 1)


def test_the_gate_judges_the_table_as_it_was_before_the_fill(trip, service):
    trip.fill("INSERT INTO ks.t (k, c, v) VALUES (-1, ?, 1)", [(c,) for c in range(10)], trip.backend)
    kept = trip("verify", "--repair", "--delete-extra", code=1)["t"]
    assert pick(kept, "missing", "extra") == (0, 10) and "over 1% of the table" in kept["notes"][0]


def test_a_table_that_the_gate_holds_back_is_not_filled(trip):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int)")
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, 1)", [(k,) for k in range(1200)])
    trip.backend.create_keyspace(f'"{trip.keyspace}"')
    trip.on(trip.backend, "CREATE TABLE ks.t (k int PRIMARY KEY, v int); INSERT INTO ks.t (k, v) VALUES (0, 2)")
    assert "nothing was written" in trip("verify", "--repair", code=1)["t"]["notes"][0]
    assert trip.rows(trip.backend, "SELECT * FROM ks.t") == [(0, 2)]


def test_what_the_fill_wrote_goes_on_record_and_not_what_the_first_scan_saw(trip):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, l list<int>)")
    keys = [(k,) for k in range(1200)]
    trip.fill("UPDATE ks.t SET l = [1] WHERE k = ?", keys)
    trip("create")
    with Migration(load_playbook(trip.cli.folder / "trip.yaml"), trip.directory) as migration:
        fill = Fill.run

        def change_and_fill(*given):
            trip.fill("UPDATE ks.t USING TTL 600 SET l = [1] WHERE k = ?", keys[:5])
            return fill(*given)

        with patch.object(Fill, "run", change_and_fill):
            assert verify(migration, VerifyOptions(repair=True)).exit_code == 0
    assert trip.element_ttls("t", "l", "WHERE k = 0") != [None]
    trip.fill("UPDATE ks.t SET l = [1] WHERE k = ?", keys[:5])
    assert trip("sync", "--once")["t"]["updated"] == 5
    assert trip.element_ttls("t", "l", "WHERE k = 0") == [None]


def test_with_no_record_a_repair_writes_again_what_may_expire_on_the_target(trip, rehearse):
    trip.given("""
        CREATE TABLE ks.t (k int PRIMARY KEY, v int, l list<int>);
        INSERT INTO ks.t (k) VALUES (1) USING TTL 600; INSERT INTO ks.t (k, v) VALUES (2, 1);
        UPDATE ks.t USING TTL 600 SET l = [1] WHERE k = 2; INSERT INTO ks.t (k, v) VALUES (3, 1)""")
    trip.playbook(target=rehearse().url)
    trip.migrate()
    trip.given("INSERT INTO ks.t (k) VALUES (1); UPDATE ks.t SET l = [1] WHERE k = 2")
    assert trip("verify", "--repair", "--dir", "elsewhere")["t"]["repaired"] == 2
    assert trip.element_ttls("t", "l", "WHERE k = 2") == [None]
    assert integers_as_of(trip.backend, f'SELECT k FROM "{trip.keyspace}".t', int(time.time()) + 5000) == [1, 2, 3]
    assert trip("verify", "--repair", "--dir", "elsewhere")["t"]["repaired"] == 0


def test_a_repair_says_that_it_could_not_check_the_expiries_that_it_wrote(trip, rehearse):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int, l list<int>); INSERT INTO ks.t (k, v) VALUES (-1, 1)")
    trip.fill("INSERT INTO ks.t (k, l) VALUES (?, [1]) USING TTL 9000", [(k,) for k in range(3)])
    trip.playbook(target=rehearse().url)
    trip("create")
    (gap,) = trip("verify", "--repair")["t"]["not_checked"]
    assert gap.startswith("in 3 rows, expiries")
