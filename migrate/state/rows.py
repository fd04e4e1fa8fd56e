"""The Parquet format for whole rows that were rejected, deleted or overwritten, each stored with the reason."""

from collections.abc import Mapping
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from migrate.cql.batch import NEVER, Batch, TablePart
from migrate.cql.kernels import Bools, Ints
from migrate.cql.row import RawRow, without_values
from migrate.state.fingerprints import value_hashes
from migrate.state.parquet import binary_column, versioned

REJECTS = "rejects"
DELETED = "deleted"
OVERWRITTEN = "overwritten"
SCHEMA = versioned(
    "rows",
    2,
    [
        ("reason", pa.string()),
        ("primary_key", pa.string()),  # as in a WHERE clause
        ("static", pa.bool_()),
        ("key", pa.binary()),
        ("cells", pa.map_(pa.string(), pa.binary())),  # every column that has a value, in the protocol's encoding
        ("expiries", pa.map_(pa.string(), pa.list_(pa.int64()))),  # per column: one, or one for each element
        ("row_expiry", pa.int64()),
        ("read_at", pa.float64()),
        ("hash", pa.uint64()),  # as in its fingerprint, which tells whether the row has changed since
        # Since version 2:
        ("objects", pa.map_(pa.binary(), pa.binary())),  # the content of offloaded values, by their pointers
        ("written", pa.map_(pa.string(), pa.uint64())),  # a hash of each value that took a column's place; 0 for null
        ("absent", pa.bool_()),  # there was no such row until it was written
    ],
)


def rejected_rows(source: Batch, origins: Ints, sent: Batch, reasons: Mapping[int, str]) -> pa.Table:
    """Return entries for the source rows whose writes were rejected.

    `reasons` is keyed by position in `sent`, and `origins` maps those positions to rows of `source`. A source row is
    saved once, however many of its entries in a lookup table were rejected.
    """
    rows = np.array(list({int(origins[row]): row for row in reasons}.values()), np.int64)
    return saved_rows(source[origins[rows]], [reasons[row] for row in rows.tolist()], sent[rows])


def failed_rows(source: Batch, reasons: Mapping[int, str]) -> pa.Table:
    """Return entries for the rows that a transform failed on. `reasons` is keyed by position in `source`."""
    return rejected_rows(source, np.arange(len(source)), source, reasons)


def saved_rows(batch: Batch, reasons: list[str], on_target: Batch) -> pa.Table:
    """Return an entry for each row of `batch`. `on_target` has the same rows in the target's form, for their hashes."""
    part = batch.part
    columns = [
        reasons,
        list(map(part.describe, batch.keys.rows())),
        [part.static] * len(batch),
        binary_column(batch.keys.pack()),
        _cells(batch),
        _expiries(batch),
        pa.array(batch.row_expiries, mask=batch.row_expiries == NEVER),
        [batch.read_at] * len(batch),
        value_hashes(on_target),
        [_objects(batch, row) for row in range(len(batch))],
        [None] * len(batch),
        [False] * len(batch),
    ]
    return pa.table(columns, schema=SCHEMA)


def with_more_columns(saved: pa.Table, part: TablePart, wider: Batch, places: Ints) -> pa.Table:
    """Add the values of the columns that `wider` has and `part` lacks. `places` has the entry of each of its rows."""
    known, columns = {column.name for column in part.columns}, {}
    for name, read in (("cells", _cells), ("expiries", _expiries)):
        columns[name] = entries = saved[name].to_pylist()
        for place, pairs in zip(places.tolist(), read(wider), strict=True):
            entries[place] += [each for each in pairs if each[0] not in known]
    return _with(saved, **columns)


def overwritten_rows(before: Batch, after: Batch, chosen: Bools) -> pa.Table:
    """Return entries for the rows of `before`, which are about to get the `chosen` values of `after`."""
    names, hashes = [column.name for column in after.part.values], after.cell_hashes() * after.values.present
    written = [
        list(compress(zip(names, row, strict=True), picked))
        for row, picked in zip(hashes.tolist(), chosen.tolist(), strict=True)
    ]
    return _with(saved_rows(before, ["it was overwritten"] * len(before), before), written=written)


def absent_rows(after: Batch, chosen: Bools) -> pa.Table:
    """Return entries that record that the rows of `after` did not exist before they were written."""
    blank = without_values(after)
    return _with(
        overwritten_rows(blank, after, chosen), reason=["it was added"] * len(after), absent=[True] * len(after)
    )


def saved_row(part: TablePart, entry: Mapping[str, Any]) -> RawRow:
    """Read one entry back as a row."""
    cells, expiries = dict(entry["cells"]), dict(entry["expiries"])
    return RawRow(
        tuple(cells.get(column.name) for column in part.keys),
        [cells.get(column.name) for column in part.values],
        [[each or NEVER for each in expiries.get(column.name, [None])] for column in part.values],
        entry["row_expiry"] or NEVER,
    )


def _with(table: pa.Table, **columns: list[Any]) -> pa.Table:
    for name, values in columns.items():
        table = table.set_column(
            SCHEMA.get_field_index(name), SCHEMA.field(name), pa.array(values, SCHEMA.field(name).type)
        )
    return table


def _objects(batch: Batch, row: int) -> list[tuple[bytes, bytes | None]]:
    values = batch.values.row(row) if batch.objects else ()
    return [(value, batch.objects[value]) for value in set(values) if value is not None and value in batch.objects]


def _cells(batch: Batch) -> list[list[tuple[str, Any]]]:
    names = [column.name for column in batch.part.columns]
    return [[pair for pair in zip(names, row, strict=True) if pair[1] is not None] for row in batch.cells.rows()]


def _expiries(batch: Batch) -> list[list[tuple[str, Any]]]:
    found: list[list[tuple[str, Any]]] = [[] for _ in range(len(batch))]
    for row, index in np.argwhere(batch.expiries != NEVER).tolist():
        expiries = [None if each == NEVER else each for each in batch.element_expiries(row, index).tolist()]
        found[row].append((batch.part.values[index].name, expiries))
    return found
