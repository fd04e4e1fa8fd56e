"""A page of rows as raw cells, with the second at which each one expires."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from migrate.cql.cells import Cells, any_in_row
from migrate.cql.kernels import Bools, Hashes, Ints
from migrate.cql.quoting import quote_name
from migrate.cql.schema import Column, Table
from migrate.cql.values import literal

NEVER = 2**40  # an expiry later than any other, so that `max` finds the longest life


@dataclass(frozen=True)
class Part:
    """A table's rows, or its statics. Statics are written, sized and compared once a partition, apart from its rows."""

    table: Table
    static: bool = False

    @cached_property
    def keys(self) -> tuple[Column, ...]:
        return self.table.partition_key if self.static else self.table.primary_key

    @cached_property
    def values(self) -> tuple[Column, ...]:
        return self.table.statics if self.static else self.table.regulars

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        return self.keys + self.values

    def describe(self, key: tuple[bytes | None, ...]) -> str:
        """A key, or the start of one, as it would stand in a WHERE clause."""
        pairs = zip(self.keys, key, strict=False)
        return " AND ".join(f"{quote_name(column.name)} = {literal(value, column.type)}" for column, value in pairs)


@dataclass(frozen=True)
class Batch:
    """`cells` has a column for each of `part.columns`, and `expiries` one for each of `part.values`.

    Where a collection's elements expire at different times, its expiry is negative: `~expiry` indexes `uneven`, which
    has one expiry for each element.
    """

    part: Part
    cells: Cells
    expiries: Ints
    row_expiries: Ints  # when the row as a whole is gone
    counted: Bools  # whether SELECT shows the entry as a row: statics do only in a partition without rows
    read_at: float
    uneven: list[Ints] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: Ints | Bools) -> Batch:
        return replace(
            self,
            cells=self.cells[rows],
            expiries=self.expiries[rows],
            row_expiries=self.row_expiries[rows],
            counted=self.counted[rows],
        )

    @property
    def keys(self) -> Cells:
        return self.cells[:, : len(self.part.keys)]

    @property
    def values(self) -> Cells:
        return self.cells[:, len(self.part.keys) :]

    @cached_property
    def key_only(self) -> Bools:
        return ~any_in_row(self.values.present)

    @property
    def expiring(self) -> Bools:
        """Rows of which anything expires."""
        return (self.row_expiries < NEVER) | any_in_row(self.expiries < NEVER)

    def partitions(self) -> Hashes:
        return self.cells[:, : len(self.part.table.partition_key)].pack().hashes()

    def last_expiries(self) -> Ints:
        """`expiries`, with an uneven collection at that of its longest-lived element."""
        if not self.uneven:
            return self.expiries
        last = self.expiries.copy()
        last[last < 0] = [self.uneven[~code].max() for code in last[last < 0]]
        return last

    def element_expiries(self, row: int, column: int) -> Ints:
        """One expiry for each element of a value, or a single one for them all."""
        expiry = self.expiries[row, column]
        return self.uneven[~expiry] if expiry < 0 else np.array([expiry])

    def set_element_expiries(self, row: int, column: int, expiries: Ints) -> None:
        if expiries.min() == expiries.max():
            self.expiries[row, column] = expiries[0]
        else:
            self.expiries[row, column] = ~len(self.uneven)
            self.uneven.append(expiries)

    def settle_row_expiries(self) -> None:
        """A row lasts as long as its longest-lived cell. One that is only a key keeps the expiry that it has."""
        last = np.max(self.last_expiries(), axis=1, where=self.values.present, initial=0)
        np.copyto(self.row_expiries, last, where=~self.key_only)

    def project(self, table: Table, names: dict[str, str]) -> Batch:
        """The batch as one of `table`, whose columns are ours under the same name or under that given in `names`."""
        part = Part(table, self.part.static)
        place = {names.get(column.name, column.name): index for index, column in enumerate(self.part.columns)}
        picks = np.array([place[column.name] for column in part.columns])
        if np.array_equal(picks, np.arange(len(place))):
            return replace(self, part=part)
        expiries = self.expiries[:, picks[len(part.keys) :] - len(self.part.keys)]
        return replace(self, part=part, cells=self.cells[:, picks], expiries=expiries)
