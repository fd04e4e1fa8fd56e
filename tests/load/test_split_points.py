"""The values at which a partition is cut, against the order in which Cassandra itself keeps them."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from migrate.cql.types import CqlType
from migrate.load.read.split_points import split_points
from migrate.rehearsal.local.bulk import write_rows
from tests.support.raw import raw_session
from tests.support.strategies import SCALAR_VALUES

INT, TEXT = CqlType("int"), CqlType("text")
TYPES = [CqlType(name) for name in SCALAR_VALUES if name != "duration"]
TYPES += [CqlType("tuple", (INT, TEXT), frozen=True), CqlType("set", (TEXT,), frozen=True)]


def test_points_are_valid_and_ascend_in_the_servers_order(source, keyspace):
    """One table serves every type: each has a column of its own, and the other columns hold one fixed value."""
    columns = [f"c{at}" for at in range(len(TYPES))]
    declared = ", ".join(f"{name} {type}" for name, type in zip(columns, TYPES, strict=True))
    listed = ", ".join(columns)
    source.session.execute(f"CREATE TABLE {keyspace}.t (k int, {declared}, n int, PRIMARY KEY (k, {listed}))")
    random, fixed, rows, counts = Random(0), [split_points(type, None, None)[0] for type in TYPES], [], []
    for at, type in enumerate(TYPES):
        points = [None, None]
        for _ in range(14):  # cut one gap again and again, and keep a few of the points each time
            gap = random.randrange(len(points) - 1)
            found = split_points(type, points[gap], points[gap + 1])
            points[gap + 1 : gap + 1] = [found[n] for n in sorted(random.sample(range(len(found)), min(len(found), 4)))]
            if len(found) > 1:  # neighbours, so that later cuts go deep
                deeper = split_points(type, points[gap + 1], found[found.index(points[gap + 1]) :][:2][-1])
                points[gap + 2 : gap + 2] = deeper[:: len(deeper) // 2 + 1]
        counts.append(len(points) - 2)
        rows += [
            (at.to_bytes(4), *fixed[:at], point, *fixed[at + 1 :], n.to_bytes(4))
            for n, point in enumerate(points[1:-1])
        ]
    marks = ", ".join("?" * (len(TYPES) + 2))
    write_rows((source.host, source.port), f"INSERT INTO {keyspace}.t (k, {listed}, n) VALUES ({marks})", rows)
    with raw_session(source) as session:
        for at, type in enumerate(TYPES):
            stored = [int.from_bytes(n) for (n,) in session.execute(f"SELECT n FROM {keyspace}.t WHERE k = {at}")]
            assert stored == list(range(counts[at])) and len(stored) >= 2, type


@pytest.mark.parametrize(
    ("name", "order"),
    [("text", bytes), ("blob", bytes), ("bigint", lambda value: int.from_bytes(value, signed=True))],
)
@given(data=st.data())
def test_a_few_cuts_lead_to_any_value(name, order, data):
    wanted, low, high = (
        data.draw(SCALAR_VALUES[name].map(lambda v: v if name == "bigint" else v.decode("latin-1")[:3].encode())),
        None,
        None,
    )
    for _ in range(3 * len(wanted) + 2):
        points = split_points(CqlType(name), low, high)
        if wanted in points:
            return
        low = max((point for point in points if order(point) < order(wanted)), key=order, default=low)
        high = min((point for point in points if order(point) > order(wanted)), key=order, default=high)
    pytest.fail(f"stuck between {low!r} and {high!r}")
