"""Real writes to each release, and the keys that the feed gives for them."""

import pytest

from migrate.feeds.api import Bound, Slice, TableChanges
from tests.feeds.following import drain, following, key, number
from tests.feeds.random_writes import RandomWrites
from tests.feeds.second_opinion import kept_segments, read_with_cassandra
from tests.support.commit_logs import follow_section


@pytest.fixture(params=["source_without_drops", "source41", "source311"])
def node(request, keyspace_name):
    node = request.getfixturevalue(request.param)
    node.create_keyspace(keyspace_name)
    return node


def test_each_kind_of_write_gives_exactly_its_keys(node, keyspace_name, tmp_path):
    def run(*statements):
        for each in statements:
            node.session.execute(each.replace("$", keyspace_name + "."))

    run(
        "CREATE TABLE $wide (a int, b text, c int, d text, s int STATIC, v int, old bigint, l list<int>, "
        "PRIMARY KEY ((a, b), c, d)) WITH CLUSTERING ORDER BY (c DESC, d ASC)",
        "CREATE TABLE $flat (a int PRIMARY KEY, v int)",
        "CREATE TABLE $counts (a int PRIMARY KEY, n counter)",
        "CREATE TABLE $other (a int PRIMARY KEY, v int)",
        "INSERT INTO $flat (a) VALUES (0)",
    )
    with following(node, keyspace_name, ["wide", "flat", "counts"], follow_section(tmp_path, node)) as feed:
        run(
            "INSERT INTO $wide (a, b, c, d, v, old) VALUES (1, 'x', 1, '', 1, 1) USING TTL 500",
            "UPDATE $wide SET l = l + [1] WHERE a = 1 AND b = 'x' AND c = 2 AND d = 'y'",
            "UPDATE $wide SET s = 1 WHERE a = 2 AND b = ''",
            "DELETE FROM $wide WHERE a = 3 AND b = 'x' AND c = 1 AND d = 'y'",
            "DELETE FROM $wide WHERE a = 4 AND b = 'x' AND c > 1 AND c <= 5",
            "DELETE FROM $wide WHERE a = 5 AND b = 'x' AND c = 1 AND d > 'm'",
            "DELETE FROM $wide WHERE a = 6 AND b = 'x'",
            "INSERT INTO $flat (a, v) VALUES (1, 1) IF NOT EXISTS",
            "INSERT INTO $flat (a, v) VALUES (0, 1) IF NOT EXISTS",
            "DELETE FROM $flat WHERE a = 2",
            "BEGIN BATCH INSERT INTO $other (a, v) VALUES (3, 1) INSERT INTO $flat (a, v) VALUES (3, 1) "
            "INSERT INTO $other (a, v) VALUES (4, 1) APPLY BATCH",
            "UPDATE $counts SET n = n + 1 WHERE a = 7",
            "ALTER TABLE $wide DROP old",
            "ALTER TABLE $wide ADD new uuid",
            "UPDATE $wide SET new = uuid() WHERE a = 7 AND b = 'x' AND c = 1 AND d = 'y'",
        )
        changes = drain(feed)
    assert (changes.gaps, changes.problems) == ([], [])
    assert changes.tables == {
        "wide": TableChanges(
            rows={key(1, b"x", 1, b""), key(1, b"x", 2, b"y"), key(3, b"x", 1, b"y"), key(7, b"x", 1, b"y")},
            deleted={key(3, b"x", 1, b"y")},
            statics={key(2, b""), key(6, b"x")},
            slices={
                Slice(key(4, b"x"), Bound((number(5),)), Bound((number(1),), inclusive=False)),
                Slice(key(5, b"x"), Bound((number(1), b"m"), inclusive=False), Bound((number(1),))),
                Slice(key(6, b"x")),
            },
        ),
        "flat": TableChanges(rows={key(1), key(2), key(3)}, deleted={key(2)}),
        "counts": TableChanges(rows={key(7)}),
    }
    assert list((tmp_path / "spool").iterdir()) == []


@pytest.fixture(scope="module")
def java_classes(tmp_path_factory):
    return tmp_path_factory.mktemp("classes")


@pytest.mark.parametrize("seed", [0, *(pytest.param(each, marks=pytest.mark.long) for each in range(1, 4))])
def test_random_writes_give_their_keys_and_those_that_cassandras_own_reader_finds(
    node, keyspace_name, tmp_path, java_classes, seed
):
    release = node.session.execute("SELECT release_version FROM system.local").one()[0].rpartition(".")[0]
    writes = RandomWrites(keyspace_name, f"{release} {seed}", vectors=release == "5.0")
    for statement in writes.schema:
        node.session.execute(statement)
    section = follow_section(tmp_path, node)
    with kept_segments(node, tmp_path) as segments, following(node, keyspace_name, writes.tables, section) as feed:
        for _ in range(200):
            node.session.execute(writes.statement())
        changes = drain(feed)
    assert changes.gaps == []
    writes.check(changes.tables)
    if release == "5.0" or seed:  # each opinion costs seconds of a JVM
        assert changes.tables == read_with_cassandra(release, java_classes, writes, segments)


def test_compact_tables_views_and_a_table_that_is_created_again(source311, keyspace_name, tmp_path):
    def run(*statements):
        for each in statements:
            source311.session.execute(each.replace("$", keyspace_name + "."))

    source311.create_keyspace(keyspace_name)
    run(
        "CREATE TABLE $flat (a int PRIMARY KEY, v int) WITH COMPACT STORAGE",
        "CREATE TABLE $dense (a int, c int, d int, PRIMARY KEY (a, c, d)) WITH COMPACT STORAGE",
        "CREATE TABLE $base (a int, c int, v int, PRIMARY KEY (a, c))",
        "CREATE MATERIALIZED VIEW $by_c AS SELECT * FROM $base WHERE a IS NOT NULL AND c IS NOT NULL PRIMARY KEY (c, "
        "a)",
    )
    with following(source311, keyspace_name, ["flat", "dense", "base"], follow_section(tmp_path, source311)) as feed:
        run(
            "CREATE TABLE $later (a int PRIMARY KEY, v text)",
            "INSERT INTO $flat (a, v) VALUES (1, 1)",
            "INSERT INTO $dense (a, c, d) VALUES (1, 2, 3)",
            "INSERT INTO $dense (a, c) VALUES (1, 2)",
            "BEGIN BATCH INSERT INTO $later (a, v) VALUES (4, '') INSERT INTO $base (a, c) VALUES (4, 5) APPLY BATCH",
        )
        changes = drain(feed)
        assert changes.gaps == []
        assert changes.tables == {
            "flat": TableChanges(rows={key(1)}),
            "dense": TableChanges(rows={key(1, 2, 3), key(1, 2, None)}),
            "base": TableChanges(rows={key(4, 5)}),
        }
        run("DROP TABLE $flat", "CREATE TABLE $flat (a int PRIMARY KEY, v text)")
        assert {gap.tables for gap in drain(feed).gaps} == {frozenset({"flat"})}
        run("INSERT INTO $flat (a, v) VALUES (2, 'x')")
        assert drain(feed).tables == {"flat": TableChanges(rows={key(2)})}


@pytest.mark.long
def test_dropping_another_keyspace_is_no_gap(source, keyspace, tmp_path):
    source.session.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY)")
    source.create_keyspace(other := f"{keyspace}_other")
    for table in range(20):
        source.session.execute(f"CREATE TABLE {other}.t{table} (k int PRIMARY KEY)")
    with following(source, keyspace, ["t"], follow_section(tmp_path, source)) as feed:
        source.session.execute(f"DROP KEYSPACE {other}")
        assert drain(feed).gaps == []
