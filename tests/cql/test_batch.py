"""How a batch keeps track of expiries when its columns are changed or its expiries are capped."""

import struct

import numpy as np

from migrate.cql.batch import NEVER, TablePart
from migrate.cql.catalog import parse_schema
from migrate.cql.cells import Cells
from migrate.cql.row import RawRow, batch_of, rows_of


def table(columns):
    (found,) = parse_schema(f"CREATE TABLE k.t (k int PRIMARY KEY, {columns});").tables()
    return found


def int_set(*numbers):
    return struct.pack(">i", len(numbers)) + b"".join(struct.pack(">ii", 4, number) for number in numbers)


TABLE, KEY = table("a text, s set<int>"), (bytes(4),)


def one_row(row_expiry=NEVER):
    """`a` expires at 100, and the elements 1, 2 and 3 of `s` at 200, 300 and 400."""
    row = RawRow(KEY, [b"a", int_set(1, 2, 3)], [[100], [200, 300, 400]], row_expiry)
    return batch_of(TablePart(TABLE), [row], read_at=0)


def test_a_renamed_column_keeps_its_expiry_and_a_new_one_expires_with_its_row():
    wider = table("s set<int>, b text, fresh text, unset text")
    batch = one_row(500).project(wider, {"fresh": Cells.of([b"x"])}, lambda name: "a" if name == "b" else name)
    row = rows_of(batch)[0]
    assert row.values == [int_set(1, 2, 3), b"a", b"x", None]
    assert row.expiries == [[200, 300, 400], [100], [500], [NEVER]]


def test_elements_that_remain_keep_their_expiries_and_a_new_one_gets_the_latest():
    original = one_row()
    changed = original.project(TABLE, {"s": Cells.of([int_set(2, 9)])})
    assert rows_of(changed)[0].expiries == [[100], [300, 400]]
    assert rows_of(original)[0].expiries == [[100], [200, 300, 400]]


def test_a_collection_that_becomes_empty_is_null():
    row = rows_of(one_row().project(TABLE, {"s": Cells.of([int_set()])}))[0]
    assert (row.values[1], row.expiries[1]) == (None, [NEVER])


def test_a_cap_shortens_only_what_would_outlive_it():
    row = rows_of(one_row().with_expiries_capped_at(np.array([250])))[0]
    assert (row.expiries, row.row_expiry) == ([[100], [200, 250, 250]], 250)


def test_a_key_outlives_its_cells_only_if_it_expires_after_the_last_element():
    assert [one_row(expiry).key_outlives_cells()[0] for expiry in (400, 401)] == [False, True]
