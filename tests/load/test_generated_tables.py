"""Invented schemas and rows, copied and then compared through the driver."""

import time
from dataclasses import replace
from itertools import count

import pytest
from cassandra import InvalidRequest
from cassandra.cluster import NoHostAvailable
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from migrate.cql.quoting import quote_name
from migrate.cql.values import literal
from tests.support.long import long
from tests.support.strategies import cql_types, raw_values
from tests.support.trips import pick

TTLS = st.sampled_from([0, 0, 5_000, 90_000])


@st.composite
def tables(draw, vectors):
    """(partition key, clustering key, statics, other columns), each a list of types; then the writes."""
    keys = cql_types(vectors=False).filter(lambda type: all(part.name != "duration" for part in type.walk()))
    thawed = cql_types(vectors).map(
        lambda type: replace(type, frozen=False) if type.is_collection or type.fields else type
    )
    values = cql_types(vectors) | thawed
    partition, clustering = draw(st.lists(keys, min_size=1, max_size=2)), draw(st.lists(keys, max_size=2))
    statics = draw(st.lists(values, max_size=2)) if clustering else []
    regulars = draw(st.lists(values, max_size=5))
    key = st.tuples(*(raw_values(type, empty=False).filter(bool) for type in partition + clustering))
    cells = st.tuples(*(st.none() | raw_values(type) for type in statics + regulars))
    writes = st.tuples(st.sampled_from(draw(st.lists(key, min_size=1, max_size=5))), cells, TTLS)
    return partition, clustering, statics, regulars, draw(st.lists(writes, min_size=3, max_size=8)), draw(st.booleans())


def build(trip, name, table):
    partition, clustering, statics, regulars, writes, descending = table
    types = partition + clustering + statics + regulars
    for type in types:
        declare(trip, type)
    names = [f"c{index}" for index in range(len(types))]
    split, keys = len(partition), len(partition + clustering)
    columns = [
        f"{n} {t}{' STATIC' * (keys <= i < keys + len(statics))}"
        for i, (n, t) in enumerate(zip(names, types, strict=True))
    ]
    key = ", ".join([f"({', '.join(names[:split])})", *names[split:keys]])
    order = f" WITH CLUSTERING ORDER BY ({names[split]} DESC)" if clustering and descending else ""
    trip.given(f"CREATE TABLE ks.{name} ({', '.join(columns)}, PRIMARY KEY ({key})){order}")
    for key, cells, ttl in writes:
        row = {n: literal(v, t) for n, v, t in zip(names, key + cells, types, strict=True) if v is not None}
        cql = f"INSERT INTO {trip.keyspace}.{name} ({', '.join(row)}) VALUES ({', '.join(row.values())})"
        try:
            trip.source.session.execute(f"{cql} USING TTL {ttl}")
        except (InvalidRequest, NoHostAvailable):
            continue  # this release cannot read one of the literals
    return [n for n, t in zip(names[keys:], types[keys:], strict=True) if not t.is_multi_cell and not t.is_collection]


def declare(trip, type):
    for inner in type.args:
        declare(trip, inner)
    if type.fields:
        fields = ", ".join(f"{quote_name(name)} {inner}" for name, inner in zip(type.fields, type.args, strict=True))
        trip.given(f"CREATE TYPE IF NOT EXISTS ks.{type.label} ({fields})")


def expiries(trip, node, table, columns):
    now = time.time()
    rows = trip.cells(node, table, ", ".join(f"TTL({name})" for name in columns))
    return sorted(now + int.from_bytes(ttl) if ttl else 0 for row in rows for ttl in row)


@pytest.mark.filterwarnings("ignore:Do not use the `random` module")  # the driver's threads do
@pytest.mark.parametrize(
    ("node", "examples"), [("source", 1), long("source", 4), long("source41", 2), long("source311", 2)]
)
def test_whatever_is_written_arrives(trip_from, request, node, examples):
    source, suffixes = request.getfixturevalue(node), count()

    @settings(max_examples=examples + 1, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.lists(tables(vectors=node == "source"), min_size=6, max_size=6))
    def check(schema):
        trip = trip_from(source, suffix=f"_{next(suffixes)}")
        trip.playbook(unknown_ttl="none")
        timed = {f"t{index}": build(trip, f"t{index}", table) for index, table in enumerate(schema)}
        copied = trip.migrate()
        trip.assert_same(*timed)
        verified = trip("verify")
        for name, columns in timed.items():
            rows = len(trip.cells(source, name))
            assert pick(copied[name], "rows_read", "rows_written") == (rows, rows)
            assert pick(verified[name], "source_rows", "target_rows") == (rows, rows)
            if columns:
                ours, theirs = (expiries(trip, side, name, columns) for side in (source, trip.backend))
                assert theirs == pytest.approx(ours, abs=6)

    check()
