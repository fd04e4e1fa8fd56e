"""Rows taken out of a `Batch`, for the work that is done a row at a time. Their values are still bytes."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from migrate.cql.batch import NEVER, Batch, TablePart
from migrate.cql.cells import Cells


@dataclass
class RawRow:
    """`values` and `expiries` are in the order of `TablePart.values`.

    A value has one expiry, or one for each element.
    """

    key: tuple[bytes | None, ...]
    values: list[bytes | None]
    expiries: list[list[int]]
    row_expiry: int = NEVER

    def take(self, other: "RawRow", column: int) -> None:
        """Copy one column's value and expiries from another row."""
        self.values[column], self.expiries[column] = other.values[column], other.expiries[column]


def rows_of(batch: Batch) -> list[RawRow]:
    expiries = batch.expiries[:, :, None].tolist()
    for row, column in np.argwhere(batch.expiries < 0).tolist():
        expiries[row][column] = batch.element_expiries(row, column).tolist()
    return list(map(RawRow, batch.keys.rows(), map(list, batch.values.rows()), expiries, batch.row_expiries.tolist()))


def empty_row(part: TablePart, key: tuple[bytes | None, ...]) -> RawRow:
    return RawRow(key, [None] * len(part.values), [[NEVER] for _ in part.values])


def without_values(batch: Batch) -> Batch:
    """Return rows with the same keys, and nulls."""
    part = batch.part
    return batch_of(part, [empty_row(part, key) for key in batch.keys.rows()], batch.read_at)


def batch_of(part: TablePart, rows: Sequence[RawRow], read_at: float) -> Batch:
    batch = Batch(
        part,
        Cells.of_rows([(*row.key, *row.values) for row in rows], len(part.columns)),
        np.full((len(rows), len(part.values)), NEVER),
        np.array([row.row_expiry for row in rows], np.int64),
        np.full(len(rows), not part.static),
        read_at,
    )
    permanent = [[NEVER]] * len(part.values)
    for at, row in enumerate(rows):
        for column, expiries in enumerate(row.expiries if row.expiries != permanent else ()):
            if row.values[column] is not None and expiries != [NEVER]:
                if len(expiries) == 1:
                    batch.expiries[at, column] = expiries[0]
                else:
                    batch.set_element_expiries(at, column, np.array(expiries))
    np.maximum(batch.row_expiries, batch.last_cell_expiries(), out=batch.row_expiries)
    return batch
