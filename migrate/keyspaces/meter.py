"""Calculates the size of rows on Amazon Keyspaces, and the capacity units that they cost, a page at a time.

A write unit pays for writing up to 1 KB of one row, and a read unit for reading up to 4 KB. The formulas come from the
developer guide's pages on row size and on static columns (checked June 2026), and AWS calls their result an estimate.
Where those pages leave a case open, a comment here states our assumption.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from migrate.cql import kernels
from migrate.cql.cells import Cells, sum_groups
from migrate.cql.kernels import Bools, Ints
from migrate.cql.schema import Column, ColumnKind, Table
from migrate.cql.types import CqlType
from migrate.keyspaces.sizing import METADATA, READ_UNIT_BYTES, WRITE_UNIT_BYTES

_STATIC_OVERHEAD, _COLLECTION_OVERHEAD = 104, 3
_COLUMNS_PER_ID_BYTE = 62
# Counting digits takes quadratic time, so a longer number is estimated. Keyspaces accepts only 38 digits anyway.
_MAX_BYTES_TO_COUNT_DIGITS = 1_024
_DIGITS_PER_BYTE = 2.41
_INTEGERS = frozenset({"tinyint", "smallint", "int", "bigint", "varint", "counter"})


def write_units(sizes: Ints) -> Ints:
    return np.maximum(_divide_up(sizes, WRITE_UNIT_BYTES), 1)


def read_units(sizes: Ints) -> Ints:
    """Return the read units for each size at LOCAL_QUORUM. ONE and LOCAL_ONE cost half as much."""
    return np.maximum(_divide_up(sizes, READ_UNIT_BYTES), 1)


def mixed_write_units(static_sizes: Ints, row_sizes: Ints) -> Ints:
    """One statement that sets both static and regular columns pays double for each."""
    return 2 * (write_units(static_sizes) + write_units(row_sizes))


@dataclass(frozen=True)
class RowMeter:
    """Calculates sizes for one target table. Each method takes a grid of cells and the columns in it, in any order."""

    table: Table
    client_timestamps: bool = False

    def row_sizes(self, columns: Sequence[Column], cells: Cells, expiring: Bools | bool = False) -> Ints:
        """Return the encoded size of each row without its static columns. A null column adds nothing.

        In a table with a default TTL every row counts as `expiring`: to never expire there, a row must be written
        `USING TTL 0`, which is billed like any other TTL.
        """
        expiring = bool(self.table.default_ttl) or expiring
        column_id = -(-len(self.table.columns) // _COLUMNS_PER_ID_BYTE)
        total = np.zeros(len(cells), np.int64)
        with_metadata = self.client_timestamps or np.any(expiring)
        for index, column in enumerate(columns):
            if column.kind is ColumnKind.STATIC:
                continue
            values = cells[:, index]
            size = value_sizes(values, column.type)
            if column.kind is ColumnKind.PARTITION:
                size = 2 * size + 3
            elif column.kind is ColumnKind.CLUSTERING:
                size = 2 * size + _divide_up(size, 5)
            if with_metadata:
                size = size + self._metadata(values, column.type, expiring)
            total += (size + column_id) * values.present
        return total

    def static_sizes(self, columns: Sequence[Column], cells: Cells) -> Ints:
        """Return the encoded size of each partition's static data, which has a size limit of its own."""
        overhead = _STATIC_OVERHEAD + 3 * len(self.table.partition_key)
        return raw_sizes(columns, cells, ColumnKind.PARTITION) + raw_sizes(columns, cells, ColumnKind.STATIC) + overhead

    def _metadata(self, values: Cells, type: CqlType, expiring: Bools | bool) -> Ints:
        timestamps, ttl, both = METADATA[type.name if type.is_multi_cell or type.name == "counter" else "single"]
        without_ttl, with_ttl = (timestamps, both) if self.client_timestamps else ((0, 0), ttl)
        count = values.element_counts(type) if type.is_multi_cell else 0
        return np.where(expiring, with_ttl[0] * count + with_ttl[1], without_ttl[0] * count + without_ttl[1])


def raw_sizes(columns: Sequence[Column], cells: Cells, kind: ColumnKind) -> Ints:
    """Add up the protocol bytes of each row's columns of one kind. The limits on key sizes apply to this figure."""
    sizes: Ints = cells[:, [index for index, column in enumerate(columns) if column.kind is kind]].sizes.sum(axis=1)
    return sizes


def value_sizes(cells: Cells, type: CqlType) -> Ints:
    """Return the billed size of each value.

    We assume that a scalar that the guide does not list takes its size in the protocol, and that a decimal is sized
    like an integer.
    """
    if type.name in _INTEGERS:
        return _number_sizes(cells)
    if type.name == "decimal":
        return _number_sizes(cells.skip(4))
    if not len(cells):
        return cells.sizes
    if type.name == "udt":
        return _user_type_sizes(cells, type)
    if type.is_collection or type.name == "tuple":
        members, counts = cells.members(type)
        each = np.full(len(members), 1 if type.is_collection else len(type.args))
        for index, member in enumerate(type.args):
            each += value_sizes(members[:, index], member)
        sizes = _COLLECTION_OVERHEAD + sum_groups(each, counts)
        # No rule is published for a frozen collection or a tuple, so take the larger candidate.
        return np.asarray(sizes if type.is_multi_cell else np.maximum(sizes, cells.sizes))
    return cells.sizes


def added_sizes(elements: Cells, type: CqlType, *, static: bool) -> Ints:
    """Return what each of these collections adds to the size of an expiring row when it is added to another."""
    if static:
        return elements.skip(4).sizes
    per_element = METADATA[type.name][1][0]  # with a TTL alone; client-side timestamps only add to it
    return value_sizes(elements, type) - _COLLECTION_OVERHEAD + per_element * elements.element_counts(type)


def _user_type_sizes(cells: Cells, type: CqlType) -> Ints:
    fields = cells.fields(len(type.args))
    field_id = min(-(-len(type.args) // _COLUMNS_PER_ID_BYTE), 3)
    total = np.full(len(cells), 3)
    for index, field_type in enumerate(type.args):
        values = fields[:, index]
        if field_type.is_collection:
            size = values.skip(4).sizes
        elif field_type.name in ("udt", "tuple"):
            size = (values.fields(len(field_type.args)).sizes + 4).sum(axis=1)
        else:
            size = value_sizes(values, field_type)
        total += (field_id + size + 1) * values.present
    return total


def _number_sizes(cells: Cells) -> Ints:
    digits = np.empty(len(cells), np.int64)
    kernels.count_digits(cells.integers(), digits)
    wide = np.flatnonzero(cells.lengths > 8)
    digits[wide] = [_wide_digits(value or b"") for value in cells[wide].tolist()]
    return _divide_up(digits, 2) + 1


def _wide_digits(value: bytes) -> int:
    if len(value) > _MAX_BYTES_TO_COUNT_DIGITS:
        return int(len(value) * _DIGITS_PER_BYTE)
    digits = bytes(Decimal(int.from_bytes(value, signed=True)).as_tuple().digits)  # str() refuses very long integers
    return max(len(digits.rstrip(b"\0")), 1)


def _divide_up(values: Ints, divisor: int) -> Ints:
    return (values + divisor - 1) // divisor
