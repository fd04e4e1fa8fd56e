"""Stored fingerprints depend on the hash of a cell, so it is held to a plain statement of itself."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from migrate.cql.canonical import are_equal
from migrate.cql.catalog import parse_schema
from migrate.cql.cells import Cells


def plain_hash(value):
    state = (1 if value is None else len(value) + 2) * 0x9E3779B97F4A7C15 % 2**64
    for at in range(0, len(value or b""), 8):
        state ^= int.from_bytes(value[at : at + 8], "little")
        state = (state ^ state >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        state = (state ^ state >> 27) * 0x94D049BB133111EB % 2**64
        state ^= state >> 31
    return state


@given(st.lists(st.none() | st.binary(), max_size=20) | st.lists(st.binary(min_size=17, max_size=50), min_size=9))
def test_a_cell_has_one_hash_whatever_its_neighbours(values):
    assert Cells.of(values).hashes().tolist() == list(map(plain_hash, values))


@pytest.mark.parametrize(
    "type, value, same, other",
    [
        ("boolean", "01", "02", "00"),
        ("varint", "7f", "00007f", "ff7f"),
        ("decimal", "00000001 05", "00000001 0005", "00000002 05"),
        ("inet", "0a000001", "00000000000000000000ffff 0a000001", "0a000002"),
        ("frozen<list<varint>>", "00000001 00000001 05", "00000001 00000002 0005", "00000001 00000001 06"),
        ("blob", "05", "05", "0005"),
    ],
)
def test_cells_are_equal_by_value_and_not_by_encoding(type, value, same, other):
    (table,) = parse_schema(f"CREATE TABLE ks.t (k int PRIMARY KEY, v {type})").tables()
    (column,), value = table.regulars, bytes.fromhex(value)
    found = [are_equal(column, value, each) for each in (bytes.fromhex(same), bytes.fromhex(other), b"", None)]
    assert found == [True, False, False, False]
