"""Fingerprints, by which two tables are compared without holding their values.

Each row, and each partition's statics, has one: its key, a hash of its values, and its expiries. Expiries are read with
a second or two of error, so they stay outside the hash. Rows with equal hashes have expiry lists of the same layout,
and a list in which nothing expires is stored as null.
"""

from enum import Flag, auto

import numpy as np
import pyarrow as pa

from migrate.cql.batch import NEVER, Batch, TablePart
from migrate.cql.canonical import row_hashes
from migrate.cql.cells import any_in_row, offsets
from migrate.cql.kernels import Hashes, Ints
from migrate.state.parquet import binary_column, list_column, versioned

FINGERPRINTS = "fingerprints"
_SECONDS = pa.list_(pa.int64())
SCHEMA = versioned(
    FINGERPRINTS,
    2,
    [
        ("static", pa.bool_()),
        ("counted", pa.bool_()),  # whether SELECT shows it as a row
        ("key", pa.binary()),  # the key's cells, each behind its four-byte length
        ("hash", pa.uint64()),
        ("row_expiry", pa.int64()),
        ("expiries", _SECONDS),  # of the columns whose TTL every cluster can read
        ("hidden_expiries", _SECONDS),  # of a key that outlives its cells, then of multi-cell elements
        ("source_key", pa.binary()),  # where a transform may have changed the key; since version 2
    ],
)


class HiddenExpiries(Flag):
    """The kinds of hidden expiry that are known exactly, and can therefore go in a fingerprint.

    An expiry is hidden if `TTL()` cannot read it on every cluster. A guessed one is left out, because it could differ
    at each read.
    """

    NONE = 0
    ELEMENTS = auto()  # of the elements of collections and user types that are not frozen
    KEY_ONLY = auto()  # of a row that is only a key
    ROW = auto()  # of a key that outlives the cells of its row


def value_hashes(batch: Batch) -> Hashes:
    """Return a hash of the values of each row."""
    return row_hashes(batch.cell_hashes())


def source_keys(source: Batch, origins: Ints) -> pa.Array:
    """Return the packed keys of the rows of `source` at the positions `origins`."""
    return binary_column(source.keys[origins].pack())


def placeholder_key(part: TablePart, source_key: bytes) -> bytes:
    """Return a stand-in key for a row that a transform fails on, which has no key on the target.

    It is a null for each key column, followed by the row's key on the source.
    """
    return b"\xff" * 4 * len(part.keys) + source_key


def placeholders(part: TablePart, keys: pa.Array) -> pa.Table:
    """Return fingerprints for rows that a transform fails on. Nothing on the target can match them."""
    rows = [
        {"static": part.static, "counted": True, "key": placeholder_key(part, key), "hash": 0, "source_key": key}
        for key in keys.to_pylist()
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def fingerprints(batch: Batch, known: HiddenExpiries, keys_on_source: pa.Array | None = None) -> pa.Table:
    """Return the fingerprints of a batch. Pass `keys_on_source` if a transform may have changed the keys."""
    columns = [
        pa.array(np.full(len(batch), batch.part.static)),
        pa.array(batch.counted),
        binary_column(batch.packed_keys),
        pa.array(value_hashes(batch)),
        *_expiry_columns(batch, known),
        pa.nulls(len(batch), pa.binary()) if keys_on_source is None else keys_on_source,
    ]
    return pa.Table.from_arrays(columns, schema=SCHEMA)


def set_hidden_expiries(batch: Batch, row: int, expiries: list[int]) -> None:
    """Give a row the `hidden_expiries` from a fingerprint of the same values."""
    multi_cell = [at for at, column in enumerate(batch.part.values) if column.type.is_multi_cell]
    counts = [int(batch.values[row : row + 1, at].element_counts(batch.part.values[at].type)[0]) for at in multi_cell]
    if (start := len(expiries) - sum(counts)) < 0:  # the fingerprint lacks the elements' expiries
        return
    for at, first, count in zip(multi_cell, start + offsets(np.array(counts, np.int64)), counts, strict=False):
        if count:
            batch.set_element_expiries(row, at, np.array(expiries[first : first + count]))
    batch.row_expiries[row] = expiries[0] if start else batch[np.array([row])].last_cell_expiries()[0]


def _expiry_columns(batch: Batch, known: HiddenExpiries) -> list[pa.Array]:
    """Return `row_expiry`, `expiries` and `hidden_expiries`."""
    if not batch.expiring.any():
        return [pa.nulls(len(batch), type) for type in (pa.int64(), _SECONDS, _SECONDS)]
    multi_cell = np.array([column.type.is_multi_cell for column in batch.part.values], bool)
    expiries = batch.expiries[:, ~multi_cell]
    expiring = any_in_row(expiries < NEVER)
    return [
        pa.array(batch.row_expiries, mask=batch.row_expiries == NEVER),
        list_column(expiries[expiring].ravel(), expiring * expiries.shape[1], ~expiring),
        _hidden_expiries(batch, np.flatnonzero(multi_cell).tolist() if HiddenExpiries.ELEMENTS in known else [], known),
    ]


def _hidden_expiries(batch: Batch, columns: list[int], known: HiddenExpiries) -> pa.Array:
    key_only = batch.key_only & (HiddenExpiries.KEY_ONLY in known)
    key_outlives_cells = np.zeros(len(batch), bool)
    if HiddenExpiries.ROW in known:
        key_outlives_cells = batch.key_outlives_cells() & ~batch.key_only
        key_only |= key_outlives_cells
    expiries = np.column_stack([np.where(key_only, batch.row_expiries, NEVER), batch.expiries[:, columns]])
    expiring = any_in_row(expiries < NEVER) | key_outlives_cells
    if not expiring.any():
        return pa.nulls(len(batch), _SECONDS)
    elements = [batch.values[:, index].element_counts(batch.part.values[index].type) for index in columns]
    counts = np.column_stack([key_only.astype(np.int64), *elements]) * expiring[:, None]
    flat = np.repeat(expiries.ravel(), counts.ravel())
    bounds = offsets(counts.ravel())
    for cell in np.flatnonzero(expiries < 0):
        flat[bounds[cell] : bounds[cell + 1]] = batch.mixed_expiries[~expiries.flat[cell]]
    return list_column(flat, counts.sum(axis=1), ~expiring)
