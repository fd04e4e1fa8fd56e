"""The stored state of a row, from which a rollback tells later which of its cells somebody has changed.

A row's hash also changes when one of its cells expires, which is nobody's doing. So for a row that has an expiry, each
cell's own hash and expiry are stored too. So are each element's, if those of a collection expire at different times.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any

import numpy as np
import pyarrow as pa

from migrate.cql.batch import NEVER, Batch, TablePart
from migrate.cql.canonical import row_hashes
from migrate.cql.cells import Cells, elements_of, offsets
from migrate.cql.kernels import Bools
from migrate.state.parquet import binary_column, versioned
from migrate.verify.compare import TOLERANCE_SECONDS

# The kinds of file: the rows at the cut-over, and the states that a rollback has seen since.
SNAPSHOT, LATER = "snapshot", "later"
# The hash of an attempt that stands for `undo` putting the source's row back. That of a row is odd.
# Its cell hashes are 1 for the cells that were put back.
UNDONE = 2


class SeenOn(StrEnum):
    """The side on which a state was seen. A state that names no side holds for both."""

    SOURCE = "source"
    TARGET = "target"
    ATTEMPT = "attempt"  # on the target, and about to be written to the source


STATE = [
    ("seen", pa.string()),
    ("seen_at", pa.float64()),
    ("hash", pa.uint64()),  # 0 where there was no row
    ("row_expiry", pa.int64()),
    ("expiries", pa.list_(pa.int64())),  # as in a fingerprint, so that one can stand in for an entry
    ("cell_hashes", pa.list_(pa.uint64())),  # 0 for null
    ("cell_expiries", pa.list_(pa.int64())),
    ("elements", pa.list_(pa.list_(pa.int64()))),  # each a column's position, a hash and an expiry
]
SCHEMA = versioned("snapshot", 1, [("static", pa.bool_()), ("key", pa.binary()), ("source_key", pa.binary()), *STATE])


@dataclass(slots=True)
class RowState:
    """The hashes and expiries of one row at one moment. `cells` is None if only the hash of the whole row is known."""

    hash: int
    row_expiry: int
    cells: Sequence[int] | None
    expiries: Sequence[int | None]  # of each cell, where known
    elements: Mapping[int, list[tuple[int, int]]] = field(default_factory=dict)  # each one's hash and expiry, by column
    value: Sequence[bytes | None] = ()  # the cells themselves, if the row has just been read

    @property
    def exists(self) -> bool:
        return self.hash != 0

    @property
    def key_outlives_cells(self) -> bool:
        held = (expiry or NEVER for cell, expiry in zip(self.cells or (), self.expiries, strict=False) if cell)
        return self.row_expiry > max(held, default=0) + TOLERANCE_SECONDS

    @classmethod
    def absent(cls, part: TablePart) -> RowState:
        return cls(0, 0, [0] * len(part.values), [None] * len(part.values))

    @classmethod
    def stored(cls, part: TablePart, entry: Mapping[str, Any]) -> RowState:
        if not entry["hash"]:
            return cls.absent(part)
        cells, readable = entry["cell_hashes"], entry["expiries"]
        if (cells and len(cells) != len(part.values)) or (
            readable and len(readable) != sum(not each.type.is_multi_cell for each in part.values)
        ):
            # It was stored when the table had other columns, so nothing is known of its cells.
            return cls(entry["hash"], entry["row_expiry"] or NEVER, None, [None] * len(part.values))
        known = iter(readable or [NEVER] * len(part.values))
        expiries = entry["cell_expiries"] or [None if each.type.is_multi_cell else next(known) for each in part.values]
        return cls(entry["hash"], entry["row_expiry"] or NEVER, cells, expiries, _grouped(entry["elements"]))


@dataclass(slots=True)
class RowChange:
    """What somebody has done to a row. `columns` is None if the row has changed, but it is unknown where."""

    columns: frozenset[int] | None
    added: bool = False
    deleted: bool = False
    key_retimed: bool = False  # a key that outlives its cells, or did so, has another expiry

    def __bool__(self) -> bool:
        return self.added or self.deleted or self.key_retimed or self.columns != frozenset()


def change(
    part: TablePart, before: RowState, after: RowState, timed: Sequence[bool], now: float, *, exact: bool = False
) -> RowChange:
    """Return what somebody has done to a row between two states. What has merely expired is not a change.

    `after` must have just been read. `timed` says of each column whether its expiry can be read on that side.
    `exact` says that both states also have the true expiries of the key and of each element.
    """
    if before.row_expiry < now - TOLERANCE_SECONDS:
        before = RowState.absent(part)
    if before.cells is None and before.hash == after.hash:
        before = replace(before, cells=after.cells)
    added, deleted = (
        after.exists and not before.exists,
        not after.exists and before.row_expiry > now + TOLERANCE_SECONDS,
    )
    if before.cells is None:
        return RowChange(None if after.exists or deleted else frozenset(), added, deleted)
    columns = [at for at in range(len(part.values)) if _cell_changed(part, at, before, after, timed[at], now)]
    if not (exact and before.exists and after.exists):
        return RowChange(frozenset(columns), added, deleted)
    columns += [at for at in {*before.elements, *after.elements} if _elements_retimed(part, at, before, after)]
    moved = not part.static and abs(before.row_expiry - after.row_expiry) > TOLERANCE_SECONDS
    return RowChange(frozenset(columns), key_retimed=moved and (before.key_outlives_cells or after.key_outlives_cells))


def _elements_retimed(part: TablePart, at: int, before: RowState, after: RowState) -> bool:
    """Whether a collection holds an element with an expiry that it did not have before."""
    if after.value[at] is None or (expiry := before.expiries[at]) is None:
        return False
    held = after.elements.get(at)
    held = held or [(each, after.expiries[at] or NEVER) for each in element_hashes(part, at, after.value[at])]
    earlier = defaultdict(list)  # a list can hold one value several times
    for element, until in before.elements.get(at) or [(each, expiry) for each, _ in held]:
        earlier[element].append(until)
    return any(all(abs(until - each) > TOLERANCE_SECONDS for each in earlier[element]) for element, until in held)


def _cell_changed(part: TablePart, at: int, before: RowState, after: RowState, timed: bool, now: float) -> bool:
    assert before.cells is not None and after.cells is not None
    expiry = before.expiries[at]
    if at in before.elements:
        held = element_hashes(part, at, after.value[at]) if after.cells[at] else []
        lasting = [each for each, until in before.elements[at] if until > now + TOLERANCE_SECONDS]
        possible = [each for each, until in before.elements[at] if until > now - TOLERANCE_SECONDS]
        return not (is_within(lasting, held) and is_within(held, possible))
    if not before.cells[at] or not after.cells[at]:
        return bool(after.cells[at] or (before.cells[at] and (expiry or NEVER) > now + TOLERANCE_SECONDS))
    if before.cells[at] != after.cells[at] or (expiry or NEVER) < now - TOLERANCE_SECONDS:
        return True
    return timed and expiry is not None and abs(expiry - (after.expiries[at] or NEVER)) > TOLERANCE_SECONDS


def states_of(batch: Batch) -> list[RowState]:
    """Return the state of each row of a batch that has just been read."""
    hashes = batch.cell_hashes()
    columns = row_hashes(hashes), batch.row_expiries, hashes * batch.values.present, batch.last_expiries()
    found = zip(*(each.tolist() for each in columns), _elements(batch), batch.values.rows(), strict=True)
    return [
        RowState(hash, row_expiry or NEVER, cells, expiries, _grouped(elements), value)
        for hash, row_expiry, cells, expiries, elements, value in found
    ]


def snapshot(
    batch: Batch, source_keys: pa.Array | None, by_cell: Bools | None = None, seen: SeenOn | None = None
) -> pa.Table:
    """Return entries for a batch that hold for both sides.

    Cells get their own hashes in the rows that `by_cell` marks, which by default are those with an expiry.
    """
    by_cell = batch.expiring if by_cell is None else by_cell
    hashes, count = batch.cell_hashes(), len(batch)
    bounds, missing = pa.array(offsets(by_cell * len(batch.part.values)), pa.int32()), pa.array(~by_cell)

    def lists(grid: np.ndarray) -> pa.Array:
        return pa.ListArray.from_arrays(bounds, pa.array(grid[by_cell].ravel()), mask=missing)

    columns = {
        "static": np.full(count, batch.part.static),
        "key": binary_column(batch.keys.pack()),
        "source_key": source_keys,
        "seen": seen and [seen.value] * count,
        "hash": row_hashes(hashes),
        "row_expiry": pa.array(batch.row_expiries, mask=batch.row_expiries == NEVER),
        "cell_hashes": lists(hashes * batch.values.present),
        "cell_expiries": lists(batch.last_expiries()),
        "elements": _elements(batch) if batch.mixed_expiries else None,
    }
    found = [pa.nulls(count, each.type) if columns.get(each.name) is None else columns[each.name] for each in SCHEMA]
    return pa.table(found, schema=SCHEMA)


def entries(static: bool, states: Iterable[tuple[bytes, bytes | None, SeenOn, RowState]], seen_at: float) -> pa.Table:
    """Return entries for some states.

    Each comes with the row's key on the target, its key on the source, and its side.
    """
    rows = [
        {
            "static": static,
            "key": key,
            "source_key": source_key,
            "seen": seen.value,
            "seen_at": seen_at,
            "hash": state.hash,
            "row_expiry": state.row_expiry,
            "cell_hashes": state.cells,
            "cell_expiries": state.expiries,
            "elements": [[at, *pair] for at, pairs in state.elements.items() for pair in pairs],
        }
        for key, source_key, seen, state in states
    ]
    return pa.Table.from_pylist(rows, SCHEMA)


def _elements(batch: Batch) -> list[list[list[int]] | None]:
    """Return each row's `elements`, as they are stored."""
    elements: list[list[list[int]] | None] = [None] * len(batch)
    for row, at in np.argwhere(batch.expiries < 0).tolist():
        pairs = zip(
            element_hashes(batch.part, at, batch.values.value(row, at)),
            batch.element_expiries(row, at).tolist(),
            strict=True,
        )
        elements[row] = [*(elements[row] or ()), *([at, each, expiry] for each, expiry in pairs)]
    return elements


def element_hashes(part: TablePart, at: int, value: bytes | None) -> list[int]:
    elements = elements_of(value, part.values[at].type)
    hashes: list[int] = (
        Cells.of(number.to_bytes(2) + data for number, data in elements).hashes().view(np.int64).tolist()
    )
    return hashes


def _grouped(triples: list[list[int]] | None) -> dict[int, list[tuple[int, int]]]:
    by_column: dict[int, list[tuple[int, int]]] = {}
    for at, element, expiry in triples or ():
        by_column.setdefault(at, []).append((element, expiry))
    return by_column


def is_within(few: Iterable[object], many: Iterable[object]) -> bool:
    """Whether `many` has all of `few` in the same order, which matters in a list."""
    rest = iter(many)
    return all(each in rest for each in few)
