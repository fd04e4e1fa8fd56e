"""A pass of `sync` that finds nothing to do costs a table no join and no file."""

import duckdb

from migrate.config.playbook import load_playbook
from migrate.steps.context import Migration
from migrate.steps.sync import sync
from tests.support.trips import pick


def test_unchanged_small_tables_need_no_join_and_leave_no_file(trip, monkeypatch):
    trip.given("""
        CREATE TABLE ks.empty (k int PRIMARY KEY, v int);
        CREATE TABLE ks.t (k int, c int, s int STATIC, v int, m map<int, int>, PRIMARY KEY (k, c))""")
    insert = "INSERT INTO ks.t (k, c, s, v, m) VALUES (?, 0, 1, 1, {1: 1}) USING TTL ?"
    trip.fill(insert, [(k, 5000 * (k % 2)) for k in range(10)])
    trip.migrate()
    trip.given("DELETE FROM ks.t WHERE k = 0 AND c = 0")
    assert trip("sync", "--once")["t"]["deleted"] == 1
    saved = list((trip.directory / "deleted").rglob("*.parquet"))

    joins, connect = [], duckdb.connect
    monkeypatch.setattr(duckdb, "connect", lambda *given, **options: joins.append(1) or connect(*given, **options))
    files = []
    for _ in range(2):
        with Migration(load_playbook(trip.cli.folder / "trip.yaml"), trip.directory) as migration:
            assert sync(migration).exit_code == 0
        files.append(sorted(trip.directory.rglob("*.parquet")))
    assert not joins and files[0] == files[1]
    assert len(saved) == 1 and list((trip.directory / "deleted").rglob("*.parquet")) == saved

    for change in ("USING TTL 5060 SET v = 1", "USING TTL 900 SET m[1] = 1", "USING TTL 5000 SET v = 2"):
        trip.given(f"UPDATE ks.t {change} WHERE k = 1 AND c = 0")
        assert pick(trip("sync", "--once")["t"], "inserted", "updated", "deleted") == (0, 1, 0), change
