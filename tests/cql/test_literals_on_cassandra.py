"""Real Cassandra stores each literal as the bytes that it was made from."""

import itertools

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from migrate.cql.quoting import quote_name
from migrate.cql.types import CqlType
from migrate.cql.values import literal
from tests.support.raw import raw_session
from tests.support.strategies import SCALAR_VALUES, cql_types, pack_cells, raw_values

INT = CqlType("int")
NODES = ["source", "source41", "source311"]
UNSHRUNK = settings(phases=[Phase.generate])  # shrinking a row of many columns over the network takes minutes


@pytest.fixture
def node(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def store(node, keyspace_name):
    """`store(types, values)` writes one row as literals, and returns the bytes that are read back."""
    node.create_keyspace(keyspace_name)
    tables, keys = {}, itertools.count()

    def create_user_types(type):
        for part in type.args:
            create_user_types(part)
        if type.name == "udt":
            fields = ", ".join(f"{quote_name(name)} {part}" for name, part in zip(type.fields, type.args, strict=True))
            session.execute(f"CREATE TYPE IF NOT EXISTS {type.label} ({fields})")

    def store(types, values):
        if types not in tables:
            tables[types] = f"t{len(tables)}"
            for type in types:
                create_user_types(type)
            columns = ", ".join(f"c{number} {type}" for number, type in enumerate(types))
            session.execute(f"CREATE TABLE {tables[types]} (k int PRIMARY KEY, {columns})")
        names, key = ", ".join(f"c{number}" for number in range(len(types))), next(keys)
        literals = ", ".join(map(literal, values, types))
        session.execute(f"INSERT INTO {tables[types]} (k, {names}) VALUES ({key}, {literals})")
        return tuple(session.execute(f"SELECT {names} FROM {tables[types]} WHERE k = {key}").one())

    with raw_session(node) as session:
        session.set_keyspace(keyspace_name)
        yield store


@pytest.mark.parametrize("node", NODES, indirect=True)
@settings(UNSHRUNK, max_examples=100)
@given(data=st.data())
def test_scalars(store, data):
    types = tuple(map(CqlType, SCALAR_VALUES))
    values = data.draw(st.tuples(*map(raw_values, types)))
    assert store(types, values) == values


@pytest.mark.parametrize("node", NODES, indirect=True)
@UNSHRUNK
@given(data=st.data())
def test_every_scalar_inside_a_list(store, data):
    types = tuple(CqlType("list", (CqlType(name),), frozen=True) for name in SCALAR_VALUES)
    values = data.draw(st.tuples(*map(raw_values, types)))
    assert store(types, values) == values


@pytest.mark.parametrize("node", ["source"], indirect=True)
@settings(UNSHRUNK, max_examples=20)
@given(data=st.data())
def test_every_scalar_inside_a_vector(store, data):
    types = tuple(CqlType("vector", (CqlType(name),), dimension=2) for name in SCALAR_VALUES)
    values = data.draw(st.tuples(*map(raw_values, types)))
    assert store(types, values) == values


@pytest.mark.parametrize(("node", "vectors"), [("source", True), ("source311", False)], indirect=["node"])
@settings(UNSHRUNK, max_examples=8)
@given(data=st.data())
def test_nested_types(store, vectors, data):
    types = tuple(data.draw(st.lists(cql_types(vectors), min_size=6, max_size=6)))
    for values in data.draw(st.lists(st.tuples(*map(raw_values, types)), min_size=4, max_size=4)):
        assert store(types, values) == values


@pytest.mark.parametrize("node", NODES, indirect=True)
def test_odd_composites(store):
    one, pair = b"\0\0\0\1", CqlType("tuple", (INT, INT), frozen=True)
    types, values = zip(
        (CqlType("list", (INT,)), b"\0\0\0\2" + pack_cells([b"", one])),
        (CqlType("set", (CqlType("varint"),)), one + pack_cells([b"\0\1"])),
        (CqlType("map", (INT, CqlType("timestamp"))), one + pack_cells([b"", b""])),
        (pair, pack_cells([one])),
        (pair, pack_cells([b""])),
        (pair, pack_cells([None])),
        (pair, b""),
        (CqlType("custom", label="org.apache.cassandra.db.marshal.LexicalUUIDType"), bytes(range(16))),
        (CqlType("duration"), b"\xf0\xff\xff\xff\xff\0\0"),
        (CqlType("duration"), b"\0\0" + b"\xff" * 9),
        strict=True,
    )
    assert store(types, values) == values
