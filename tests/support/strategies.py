"""Hypothesis strategies for CQL types and for their values as stored, odd ones included."""

import hashlib
import struct
import uuid

from cassandra.marshal import uvint_pack, varint_pack, vints_pack
from hypothesis import strategies as st

from migrate.cql.types import CqlType


def _sized(size):
    edges = [bytes(size), b"\xff" * size, b"\x80".ljust(size, b"\0"), b"\x7f".ljust(size, b"\xff")]
    return st.sampled_from(edges) | st.binary(min_size=size, max_size=size)


def _packed(layout, numbers):
    return numbers.map(struct.Struct(layout).pack)


_VARINTS = st.integers().map(varint_pack) | st.binary(min_size=1, max_size=20)
_DURATIONS = st.builds(
    lambda sign, *parts: vints_pack([sign * part for part in parts]),
    st.sampled_from([1, -1]),
    st.integers(0, 2**31 - 1),
    st.integers(0, 2**31 - 1),
    st.integers(0, 2**63 - 1),
)

SCALAR_VALUES = {
    "ascii": st.text(st.characters(codec="ascii"), max_size=12).map(str.encode),
    "bigint": _sized(8),
    "blob": st.binary(max_size=12),
    "boolean": st.sampled_from([b"\0", b"\1", b"\2"]),
    "date": _sized(4) | _packed(">I", st.integers(2**31 - 800_000, 2**31 + 3_000_000)),
    "decimal": st.builds(bytes.__add__, _packed(">i", st.integers(-30, 30)) | _sized(4), _VARINTS),
    "double": _sized(8) | _packed(">d", st.floats()),
    "duration": _DURATIONS,
    "float": _sized(4) | _packed(">f", st.floats(width=32)),
    "inet": _sized(4) | _sized(16) | _sized(4).map((bytes(10) + b"\xff\xff").__add__),
    "int": _sized(4),
    "smallint": _sized(2),
    "text": st.text(max_size=12).map(str.encode),
    "time": _packed(">q", st.integers(0, 86_400 * 10**9 - 1)),
    "timestamp": _sized(8) | _packed(">q", st.integers(-(10**14), 3 * 10**14)),
    "timeuuid": _sized(16).map(lambda value: uuid.UUID(bytes=value, version=1).bytes),
    "tinyint": _sized(1),
    "uuid": _sized(16),
    "varint": _VARINTS,
}

_NEVER_EMPTY = {"date", "duration", "smallint", "time", "tinyint"}
_FIXED_SIZE = {"bigint", "boolean", "double", "float", "int", "timestamp", "timeuuid", "uuid"}
_ORDERS = {
    **dict.fromkeys(["ascii", "blob", "date", "text", "time"], bytes),
    **dict.fromkeys(
        ["bigint", "int", "smallint", "timestamp", "tinyint", "varint"],
        lambda value: (bool(value), int.from_bytes(value, signed=True)),
    ),
}
_FIELD_NAMES = ("a", "Mixed Case", "select")

scalar_types = st.sampled_from(sorted(SCALAR_VALUES)).map(CqlType)


def user_type(*field_types):
    """A frozen user type, named after its fields, so that equal names mean equal types."""
    label = "u" + hashlib.sha256(repr(field_types).encode()).hexdigest()[:12]
    return CqlType("udt", field_types, frozen=True, label=label, fields=_FIELD_NAMES[: len(field_types)])


def cql_types(vectors=True):
    """Types that a regular column can have, frozen at every level."""

    def containers(inner):
        keys = inner.filter(lambda type: all(part.name != "duration" for part in type.walk()))
        fields = st.lists(inner, min_size=1, max_size=3)
        options = [
            inner.map(lambda element: CqlType("list", (element,), frozen=True)),
            keys.map(lambda key: CqlType("set", (key,), frozen=True)),
            st.tuples(keys, inner).map(lambda pair: CqlType("map", pair, frozen=True)),
            fields.map(lambda types: CqlType("tuple", tuple(types), frozen=True)),
            fields.map(lambda types: user_type(*types)),
        ]
        if vectors:
            options.append(st.builds(lambda e, n: CqlType("vector", (e,), dimension=n), inner, st.integers(1, 3)))
        return st.one_of(options)

    return st.recursive(scalar_types, containers, max_leaves=5)


def pack_cells(cells):
    return b"".join(b"\xff" * 4 if cell is None else struct.pack(">i", len(cell)) + cell for cell in cells)


def raw_values(type, empty=True):
    """Bytes that Cassandra can hold for `type`. `empty` allows values of no bytes, such as an empty int."""
    if type.name in SCALAR_VALUES:
        values = SCALAR_VALUES[type.name]
        return values | st.just(b"") if empty and type.name not in _NEVER_EMPTY else values
    if type.name == "vector":
        element = raw_values(type.args[0], empty=False)
        if not _has_fixed_size(type):
            element = element.filter(bool).map(lambda value: uvint_pack(len(value)) + value)
        return st.lists(element, min_size=type.dimension, max_size=type.dimension).map(b"".join)
    parts = [raw_values(part, empty) for part in type.args]
    if not type.is_collection:
        return st.tuples(*(part | st.none() for part in parts)).map(pack_cells)
    if type.name == "list":
        entries = st.lists(st.tuples(*parts), max_size=3)
    elif order := _ORDERS.get(type.args[0].name):
        entries = st.lists(st.tuples(*parts), max_size=3, unique_by=lambda entry: order(entry[0]))
        entries = entries.map(lambda unsorted: sorted(unsorted, key=lambda entry: order(entry[0])))
    else:
        entries = st.lists(st.tuples(*parts), max_size=1)  # one element is in order, whatever the order is
    return entries.map(lambda rows: struct.pack(">i", len(rows)) + b"".join(map(pack_cells, rows)))


def typed_values(types=None):
    """Pairs of a type and one of its values."""
    return (cql_types() if types is None else types).flatmap(lambda type: st.tuples(st.just(type), raw_values(type)))


def _has_fixed_size(type):
    return _has_fixed_size(type.args[0]) if type.name == "vector" else type.name in _FIXED_SIZE
