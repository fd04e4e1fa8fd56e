"""Schema changes in mid-migration, with both sides read back through the driver."""

import re
import shlex
from contextlib import closing

import pytest

from migrate.config.playbook import load_playbook
from migrate.errors import InputError
from migrate.state.counts import Count
from migrate.steps.context import Migration
from migrate.steps.run import run
from migrate.steps.sync import sync_passes
from tests.support.trips import by_table, pick

ROWS = 20


def numbers(trip, *names, more=""):
    for name in names:
        trip.given(f"CREATE TABLE ks.{name} (k int PRIMARY KEY, v int{more})")
        trip.fill(f"INSERT INTO ks.{name} (k, v) VALUES (?, ?)", [(k, k) for k in range(ROWS)])


def written(result, *tables):
    return [sum(pick(result[name], "inserted", "updated", "deleted")) for name in tables]


def sync_once(trip, code=0):
    """Returns the JSON, and what was announced."""
    result = trip.cli("sync", "trip.yaml", "--once", "--json")
    assert result.code == code, result.stdout + result.stderr
    return by_table(result.json), " ".join(result.stderr.split()).replace(trip.keyspace, "ks")


def advised(message):
    """The words of the first command that a message gives."""
    return shlex.split(re.search("Run `([^`]+)`", message)[1])


def same_columns(trip, table, columns):
    assert trip.cells(trip.backend, table, columns) == trip.cells(trip.source, table, columns), table


def test_sync_carries_what_keyspaces_can_take_and_a_rollback_still_merges(trip, rehearse):
    numbers(trip, "gains", "gone", "expires")
    numbers(trip, "loses", more=", a text")
    trip.given("""
        CREATE TABLE ks.wide (p int, c int, v int, PRIMARY KEY (p, c)); INSERT INTO ks.wide (p, c, v) VALUES (1, 1, 1);
        CREATE TABLE ks.hits (k int PRIMARY KEY, n counter); UPDATE ks.hits SET n = n + 2 WHERE k = 1;
        UPDATE ks.loses SET a = 'old' WHERE k IN (1, 2); UPDATE ks.gains USING TTL 9000 SET v = 7 WHERE k = 7""")
    service = rehearse(ddl_seconds=0.02)
    tables = {"gone": {"mode": "freeze"}, "gains": {"transforms": [{"lookup": {"table": "by_v", "by": ["v"]}}]}}
    trip.playbook(target=service.url, workers=1, unknown_ttl="none", tables=tables)
    trip.migrate()

    trip.given("""
        CREATE TYPE ks.tag (name text); ALTER TABLE ks.gains ADD ("A b" text, tags list<frozen<tag>>);
        UPDATE ks.gains SET "A b" = 'new', tags = [{name: 'x'}] WHERE k = 1; DELETE FROM ks.gains WHERE k = 2;
        ALTER TABLE ks.loses DROP a; DROP TABLE ks.gone; ALTER TABLE ks.expires WITH default_time_to_live = 9000;
        ALTER TABLE ks.wide ADD s int STATIC; UPDATE ks.wide SET s = 5 WHERE p = 1;
        ALTER TABLE ks.hits ADD m counter; UPDATE ks.hits SET m = m + 3 WHERE k = 1""")
    numbers(trip, "later")
    result, said = sync_once(trip)
    assert written(result, "gains", "by_v", "loses", "expires", "wide", "hits") == [2, 1, 0, 0, 1, 1]
    assert result["current_as_of"] and result["loses"]["write_units"] == 0
    trip.assert_same("gains", "expires", "wide", "hits", "later")
    assert trip.count(trip.backend, "gone") == ROWS
    assert trip.on(trip.backend, "SELECT a FROM ks.loses WHERE k = 1") == [("old",)]
    for words in (
        'ks.gains: Add the column "A b" text',
        "ks.tag: Create the type",
        "ks.wide: Add the column s int STATIC",
        "ks.loses: The column a is no longer copied",
        "ks.gone was dropped on the source",
        "ks.later: The table has been created",
        "ks.expires: Change from no default TTL",
    ):
        assert said.count(words) == 1, words

    trip.playbook(tables={"gains": tables["gains"]})
    assert trip("cutover", "--ignore-table", "gone")["go"]
    trip.on(
        service,
        """UPDATE ks.gains SET "A b" = 'live' WHERE k = 7; UPDATE ks.loses SET v = -1 WHERE k = 1;
        DELETE FROM ks.loses WHERE k = 2; INSERT INTO ks.later (k, v) VALUES (-1, -1);
        INSERT INTO ks.expires (k, v) VALUES (-1, -1)""",
    )
    assert written(trip("sync", "--reverse", "--once"), "gains", "loses", "later", "expires", "wide") == [1, 2, 1, 1, 0]
    trip.assert_same("gains", "later", "expires")
    same_columns(trip, "loses", "k, v")
    assert trip.on(trip.source, "SELECT TTL(v) FROM ks.expires WHERE k = -1")[0][0] > 8000


def test_a_change_that_keyspaces_cannot_take_stops_one_table_until_the_advice_is_followed(trip, rehearse):
    numbers(trip, "steady", "renamed", "recreated", "vectors", "gone")
    numbers(trip, "retyped", more=", a ascii")
    trip.given("""
        CREATE TYPE ks.point (x int); CREATE TABLE ks.fields (k int PRIMARY KEY, p frozen<point>);
        CREATE TABLE ks.statics (p int, c int, s int STATIC, PRIMARY KEY (p, c));
        INSERT INTO ks.fields (k, p) VALUES (1, {x: 1}); INSERT INTO ks.statics (p, s) VALUES (1, 1)""")
    trip.playbook(target=rehearse(ddl_seconds=0.02).url, workers=1, tables={"gone": {"mode": "freeze"}})
    trip.migrate()

    trip.given("""
        ALTER TABLE ks.renamed RENAME k TO id; ALTER TABLE ks.retyped DROP a; ALTER TABLE ks.retyped ADD a text;
        ALTER TYPE ks.point ADD y int; UPDATE ks.fields SET p = {x: 1, y: 2} WHERE k = 2; ALTER TABLE ks.statics DROP s;
        ALTER TABLE ks.vectors ADD e vector<float, 2>; UPDATE ks.vectors SET e = [1, 2] WHERE k = 1;
        DROP TABLE ks.recreated; CREATE TABLE ks.recreated (k text PRIMARY KEY, w int);
        INSERT INTO ks.recreated (k, w) VALUES ('a', 1); UPDATE ks.steady SET v = -1 WHERE k = 1;
        DROP TABLE ks.gone; CREATE TABLE ks.unfit (k int PRIMARY KEY, e vector<float, 2>)""")
    result, said = sync_once(trip, code=1)
    stopped = {name.partition(".")[2]: why for name, why in result["not_covered"].items()}
    assert written(result, "steady") == [1] and len(result["tables"]) == 1
    causes = {
        "renamed": "its column k is now called id",
        "retyped": "its column a is now text, and is ascii on the target",
        "fields": "the type point of its column p has gained the field y",
        "statics": "its static column s was dropped",
        "recreated": "it was dropped and created again on the source",
        "vectors": "cast",
        "unfit": "cast",
    }
    assert stopped.keys() == causes.keys()
    for name, cause in causes.items():
        assert cause in stopped[name] and cause in said, name
    assert trip.count(trip.backend, "recreated") == ROWS

    resets = [advised(stopped[name]) for name in ("renamed", "retyped", "fields", "statics", "recreated")]
    assert {(words[0], words[-1]) for words in resets} == {("reset", "--yes")}
    trip("reset", "--yes", *(word for words in resets for word in words[1:-1]))
    as_list = {"transforms": [{"cast": {"columns": {"e": "list<float>"}}}]}
    trip.playbook(tables={"vectors": as_list, "unfit": as_list})
    result = trip("sync", "--once")
    assert written(result, "steady", "vectors") == [0, 1]
    trip.assert_same("renamed", "retyped", "fields", "statics", "recreated")
    assert trip.on(trip.backend, "SELECT e FROM ks.vectors WHERE k = 1") == [([1, 2],)]


def test_cassandra_takes_fields_and_renames_in_the_middle_of_a_copy(trip):
    trip.given("CREATE TYPE ks.point (x int); CREATE TYPE ks.place (at frozen<point>)")
    numbers(trip, "t", more=", p frozen<place>, q point")
    trip.fill("UPDATE ks.t SET p = {at: {x: 1}}, q = {x: 1} WHERE k = ?", [(k,) for k in range(ROWS)])
    trip.given("UPDATE ks.t USING TTL 9000 SET v = 4 WHERE k = 4")
    trip.playbook(workers=1)
    trip("create")
    trip("copy", "--fraction", 0.5)
    trip.given("ALTER TYPE ks.point ADD y int; ALTER TYPE ks.place RENAME at TO spot; ALTER TABLE ks.t RENAME k TO id")
    assert trip("copy")["t"]["rows_written"] == ROWS

    trip.given("ALTER TYPE ks.point ADD z int; UPDATE ks.t SET q.z = 3, p = {spot: {x: 1, y: 2}} WHERE id = 1")
    assert written(trip("sync", "--once"), "t") == [1]
    assert trip.rows(trip.backend, "SELECT JSON * FROM ks.t") == trip.rows(trip.source, "SELECT JSON * FROM ks.t")

    trip("cutover", "--unchecked")  # whose rollback starts from what was last written
    trip.on(trip.backend, "UPDATE ks.t SET q.y = 9 WHERE id = 2; DELETE FROM ks.t WHERE id = 3")
    assert written(trip("sync", "--reverse", "--once"), "t") == [2]
    assert trip.rows(trip.backend, "SELECT JSON * FROM ks.t") == trip.rows(trip.source, "SELECT JSON * FROM ks.t")

    for node in (trip.source, trip.backend):  # After the cut-over, nothing shows which side has changed a row.
        trip.on(node, "ALTER TABLE ks.t ADD a int")
    trip.on(trip.backend, "UPDATE ks.t SET a = 1 WHERE id IN (2, 4)")
    assert pick(trip("sync", "--reverse", "--once", code=1)["t"], "updated", "left") == (0, 2)


def test_a_transform_for_a_late_reject_writes_only_the_rows_that_it_changes(trip, rehearse, s3, bucket):
    numbers(trip, "t", more=", body blob")
    trip.playbook(target=rehearse(ddl_seconds=0.02).url, workers=1)
    trip.migrate()
    large = b"x" * 1_200_000
    trip.fill("UPDATE ks.t SET body = ? WHERE k = ?", [(large, 1), (b"small", 2)])
    assert pick(trip("sync", "--once", code=1)["t"], "updated", "rejected") == (1, 1)
    assert trip.status()["t"]["next_step"] == "fix the rejected rows"

    offload = {"offload": {"columns": ["body"], "bucket": bucket}}
    trip.playbook(tables={"t": {"transforms": [offload]}})
    assert pick(trip("sync", "--once")["t"], "inserted", "updated", "rejected", "write_units") == (1, 0, 0, 1)
    ((pointer,),) = trip.on(trip.backend, "SELECT body_s3 FROM ks.t WHERE k = 1")
    assert s3.get_object(Bucket=bucket, Key=pointer.removeprefix(f"s3://{bucket}/"))["Body"].read() == large

    trip.playbook(tables={"t": {"transforms": [{"filter": {"where": "v < 19"}}, offload]}})
    assert "`verify --repair --delete-extra --yes --table t`" in trip("sync", "--once", code=2)["error"]
    assert trip.count(trip.backend, "t") == ROWS


def test_values_that_only_the_target_has_are_saved_before_they_go(trip, rehearse):
    trip.given("""
        CREATE TABLE ks.t (k int PRIMARY KEY, v int, a text); INSERT INTO ks.t (k, v, a) VALUES (1, 1, 'one');
        UPDATE ks.t USING TTL 9000 SET a = 'alone' WHERE k = 2; INSERT INTO ks.t (k, v) VALUES (3, 3)""")
    trip.playbook(target=rehearse(ddl_seconds=0.02).url, workers=1)
    trip.migrate()
    everything = "SELECT k, v, a FROM ks.t"
    before = trip.rows(trip.backend, everything)

    trip.given("ALTER TABLE ks.t DROP a")
    result, said = sync_once(trip)
    assert result["t"]["deleted"] == 1 and "would outlast its row" in said
    trip("undo", "--yes")
    assert trip.rows(trip.backend, everything) == before
    assert 8000 < trip.on(trip.backend, "SELECT TTL(a) FROM ks.t WHERE k = 2")[0][0] <= 9000
    trip("sync", "--once", "--yes")

    trip.given("ALTER TABLE ks.t ADD a text")
    assert "The column a was dropped, and is back" in sync_once(trip)[1]
    trip.assert_same("t")
    trip("undo", "--yes")
    assert trip.on(trip.backend, "SELECT a FROM ks.t WHERE k = 1") == [("one",)]


def test_a_dropped_column_keeps_its_offloaded_objects(trip, s3, bucket):
    trip.given("""
        CREATE TABLE ks.t (k int PRIMARY KEY, a text, b text); INSERT INTO ks.t (k, a, b) VALUES (1, 'aaaa', 'bbbb')""")

    def offload(*columns):
        trip.playbook(tables={"t": {"transforms": [{"offload": {"columns": columns, "bucket": bucket, "over": 2}}]}})

    offload("a", "b")
    trip.migrate()
    trip.given("ALTER TABLE ks.t DROP a")
    offload("b")
    trip("verify", "--repair", "--delete-extra", "--yes")
    sync_once(trip)
    assert s3.list_objects_v2(Bucket=bucket)["KeyCount"] == 2


def test_a_finished_run_notices_a_column_that_was_dropped_and_added_again(trip):
    numbers(trip, "t")
    trip.playbook(workers=1, steps=["create", "copy", "sync"])
    trip("run")
    trip.given("ALTER TABLE ks.t DROP v; ALTER TABLE ks.t ADD v int")
    trip("run")
    trip.assert_same("t")


def test_a_multi_region_table_with_another_default_ttl_is_copied_again_after_the_advice(trip, rehearse):
    numbers(trip, "t", "steady")
    service = rehearse(ddl_seconds=0.02, long_ddl_seconds=0.02)
    trip.playbook(target=service.url, workers=1, regions=["us-east-1", "eu-west-1"])
    trip.migrate()
    trip.given("ALTER TABLE ks.t WITH default_time_to_live = 9000")
    _, said = sync_once(trip, code=1)
    assert trip.status()["t"]["next_step"] == "see its problem"
    trip(*advised(said))
    sync_once(trip)
    trip.assert_same("t")


def open_migration(trip, **options):
    return Migration(load_playbook(trip.cli.folder / "trip.yaml"), trip.directory, **options)


def test_a_running_sync_outlasts_changes_during_and_between_its_passes(trip):
    numbers(trip, "a", "b", "c", more=", w int")
    trip.playbook(workers=1, tables={"c": {"transforms": [{"drop": {"columns": ["w"]}}]}})
    trip.migrate()
    at_end_of_scan = []

    def watch(progress):
        while progress is None and at_end_of_scan:
            trip.given(at_end_of_scan.pop())

    def stopped():
        return {name.partition(".")[2]: why for name, why in next(passes).not_covered.items()}

    with open_migration(trip, watch=watch) as migration, closing(sync_passes(migration, 0)) as passes:
        trip.given("UPDATE ks.a SET v = -1 WHERE k = 1; UPDATE ks.b SET v = -1 WHERE k = 1")
        at_end_of_scan.append("ALTER TABLE ks.a DROP w")
        assert list(stopped()) == ["a"]
        trip.assert_same("b")

        trip.given("ALTER TABLE ks.c DROP w; ALTER TABLE ks.b ADD secret text MASKED WITH DEFAULT")
        trip.given("UPDATE ks.b SET secret = 'hidden' WHERE k = 1")
        causes = stopped()
        assert list(causes) == ["c", "b"] and "c has no column w" in causes["c"] and "secret" in causes["b"]
        same_columns(trip, "a", "k, v")
        assert {table for _, table in migration.events.stalls} == {f"{trip.keyspace}.{name}" for name in "bc"}

        trip.given("ALTER TABLE ks.c ADD w int; ALTER TABLE ks.b DROP secret; UPDATE ks.c SET v = -1 WHERE k = 1")
        result = next(passes)
        assert result.current and sum(each.counts[Count.UPDATED] for each in result.tables) == 1
        assert not migration.events.stalls
    trip.assert_same("b")


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("ALTER TABLE ks.t ADD w int", "column w was absent, and is now int"),
        ("ALTER TABLE ks.t WITH default_time_to_live = 9", "default TTL was 0, and is now 9"),
        ("CREATE TABLE ks.later (k int PRIMARY KEY)", "later is not in the plan"),
    ],
)
def test_a_change_after_an_approved_run_has_begun_is_drift(trip, change, words):
    numbers(trip, "t")
    trip.playbook(workers=1, steps=["create", "copy", "sync"])
    with open_migration(trip) as migration:
        plan = run(migration, dry_run=True).plan
    definitions = f"SELECT * FROM system_schema.{{}} WHERE keyspace_name = '{trip.keyspace}' AND table_name IN {{}}"
    seen = []

    def on_target():
        return [trip.rows(trip.backend, definitions.format(each, ("t", "later"))) for each in ("tables", "columns")]

    def change_after_create(*_):
        seen.append(on_target())
        trip.given(change)

    with open_migration(trip) as migration, pytest.raises(InputError, match=f"(?s)differs from the plan.*{words}"):
        run(migration, plan=plan, on_step=change_after_create)
    assert seen == [on_target()] and trip.count(trip.backend, "t") == 0
