"""Real writes to each release, and the keys that the feed gives for them."""

import struct

import pytest

from migrate.feeds.api import Bound, Slice, TableChanges
from tests.feeds.following import drain, following
from tests.support.commit_logs import follow_section
from tests.support.strategies import pack_cells


def number(value):
    return struct.pack(">i", value)


def key(*values):
    return pack_cells(number(each) if isinstance(each, int) else each for each in values)


@pytest.fixture(params=["source", "source41", "source311"])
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
