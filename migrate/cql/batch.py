"""`Batch`, the form in which rows travel through the toolkit: one page of encoded cells, with the expiry of each.

An expiry is a time in seconds since the epoch. It is kept in place of a TTL because it does not change while the row
waits to be written. This has nothing to do with CQL's BATCH, which is `statements.BatchStatement`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from migrate.cql import canonical
from migrate.cql.cells import NULL, Cells, any_in_row, elements_of
from migrate.cql.kernels import Bools, Hashes, Ints
from migrate.cql.quoting import quote_name
from migrate.cql.schema import GZIP, POINTER, Column, Table
from migrate.cql.stored_forms import content_digest
from migrate.cql.values import literal

NEVER = 2**40  # an expiry later than any other, so that `max` finds the longest life


@dataclass(frozen=True)
class TablePart:
    """Either the regular rows of a table or its static columns.

    Static columns are written, sized and compared once for each partition, separately from the partition's rows.
    """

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

    @cached_property
    def places(self) -> dict[str, int]:
        """The index of each column in `columns`, by name."""
        return {column.name: at for at, column in enumerate(self.columns)}

    def describe(self, key: tuple[bytes | None, ...]) -> str:
        """Format a key, or its first columns, as the conditions of a WHERE clause."""
        pairs = zip(self.keys, key, strict=False)
        return " AND ".join(f"{quote_name(column.name)} = {literal(value, column.type)}" for column, value in pairs)


@dataclass(frozen=True)
class Batch:
    """A page of rows from one `TablePart`.

    `cells` has a column for each of `part.columns`, and `expiries` has one for each of `part.values`. When the elements
    of a collection expire at different times, its entry in `expiries` is negative. `~entry` is then an index into
    `mixed_expiries`, where there is one expiry for each element.
    """

    part: TablePart
    cells: Cells
    expiries: Ints
    row_expiries: Ints  # When each row disappears. That is later than its last cell if its primary key lives longer.
    # Whether SELECT returns the entry as a row. Static values count only in a partition that has no rows.
    counted: Bools
    read_at: float
    mixed_expiries: list[Ints] = field(default_factory=list)
    # The contents of offloaded values, by their S3 URL. None means that the object is missing.
    objects: Mapping[bytes, bytes | None] = field(default_factory=dict)
    # For each row, the later of the copy's start and the row's last write. It is set only if a transform needs it.
    since: Ints | None = None
    origins: Ints | None = None  # During transforms, the index of the source row that each row came from.

    @classmethod
    def empty(cls, part: TablePart, read_at: float) -> Batch:
        expiries = np.zeros((0, len(part.values)), np.int64)
        return cls(part, Cells.of_rows([], len(part.columns)), expiries, np.arange(0), np.zeros(0, bool), read_at)

    def __len__(self) -> int:
        return len(self.cells)

    def __getitem__(self, rows: Ints | Bools) -> Batch:
        return replace(
            self,
            cells=self.cells[rows],
            expiries=self.expiries[rows],
            row_expiries=self.row_expiries[rows],
            counted=self.counted[rows],
            since=None if self.since is None else self.since[rows],
            origins=None if self.origins is None else self.origins[rows],
        )

    @cached_property
    def packed_keys(self) -> Cells:
        """Each row's primary key as a single cell."""
        return self.keys.pack()

    @property
    def keys(self) -> Cells:
        return self.cells[:, : len(self.part.keys)]

    @property
    def values(self) -> Cells:
        return self.cells[:, len(self.part.keys) :]

    @cached_property
    def key_only(self) -> Bools:
        """Which rows have a primary key and no other value."""
        return ~any_in_row(self.values.present)

    @property
    def expiring(self) -> Bools:
        """Which rows have anything that expires."""
        rows = self.row_expiries < NEVER
        return rows | any_in_row(self.expiries < NEVER) if self.has_expiring_cells else rows

    @property
    def has_expiring_cells(self) -> bool:
        """Usually none expire, and most questions about expiries are then much faster to answer."""
        return bool(self.expiries.min(initial=NEVER) < NEVER)

    def partitions(self) -> Hashes:
        """Return a hash of each row's partition key."""
        size = len(self.part.table.partition_key)
        return (self.packed_keys if size == len(self.part.keys) else self.cells[:, :size].pack()).hashes()

    def last_expiries(self) -> Ints:
        """Return `expiries`, with each collection of mixed expiries given that of its longest-lived element."""
        if not self.mixed_expiries:
            return self.expiries
        last = self.expiries.copy()
        last[last < 0] = [self.mixed_expiries[~code].max() for code in last[last < 0]]
        return last

    def element_expiries(self, row: int, column: int) -> Ints:
        """Return the expiry of each element of one value, or a single expiry if they all share it."""
        expiry = self.expiries[row, column]
        return self.mixed_expiries[~expiry] if expiry < 0 else np.array([expiry])

    def set_element_expiries(self, row: int, column: int, expiries: Ints) -> None:
        if expiries.min() == expiries.max():
            self.expiries[row, column] = expiries[0]
        else:
            self.expiries[row, column] = ~len(self.mixed_expiries)
            self.mixed_expiries.append(expiries)

    def last_cell_expiries(self) -> Ints:
        """Return when the longest-lived cell of each row expires, or 0 for a row that has only a key."""
        last: Ints = (self.last_expiries() * self.values.present).max(axis=1, initial=0)
        return last

    def key_outlives_cells(self) -> Bools:
        """Return which rows have a primary key that lives longer than all their cells, or have only a key."""
        if self.part.static:  # statics have no row marker
            return np.zeros(len(self), bool)
        if not self.has_expiring_cells:
            return self.key_only
        return self.row_expiries > self.last_cell_expiries()

    def derive_row_expiries(self) -> None:
        """Make each row expire with its longest-lived cell. A row that has only a key keeps its expiry."""
        np.copyto(self.row_expiries, self.last_cell_expiries(), where=~self.key_only)

    def column(self, name: str) -> Cells:
        return self.cells[:, self.part.places[name]]

    def columns(self, names: Iterable[str]) -> Cells:
        return self.cells[:, [self.part.places[name] for name in names]]

    def expiry_of(self, name: str) -> Ints:
        """Return when a column's value is entirely gone in each row. A key column lasts as long as its row."""
        at = self.part.places[name] - len(self.part.keys)
        return self.row_expiries if at < 0 else self.last_expiries()[:, at]

    def with_expiries_capped_at(self, until: Ints) -> Batch:
        """Return a copy in which nothing of a row lives past that row's time in `until`."""
        expiries = np.where(self.values.present, np.minimum(self.expiries, until[:, None]), NEVER)
        capped = replace(self, expiries=expiries, row_expiries=np.minimum(self.row_expiries, until), mixed_expiries=[])
        for row, column in zip(*np.nonzero(self.expiries < 0), strict=True):
            capped.set_element_expiries(row, column, np.minimum(self.element_expiries(row, column), until[row]))
        return capped

    def cell_hashes(self) -> Hashes:
        """Hash what each value means and not how it is stored.

        A compressed value is hashed by its content. An S3 pointer whose object is missing gets a different hash.
        """
        hashes = canonical.cell_hashes(self.part.values, self.values)
        for at, column in enumerate(self.part.values):
            if column.stored_as == GZIP:
                values = self.values[:, at].tolist()
                hashes[:, at] = Cells.of(None if each is None else content_digest(each) for each in values).hashes()
            elif column.stored_as == POINTER and None in self.objects.values():
                lost = [
                    each is not None and self.objects.get(each, b"") is None for each in self.values[:, at].tolist()
                ]
                hashes[:, at] += np.array(lost, np.uint64)
        return hashes

    def project(
        self,
        table: Table,
        made: Mapping[str, Cells] | None = None,
        origin: Callable[[str], str] = str,
        *,
        static: bool | None = None,
    ) -> Batch:
        """Return these rows with the columns of `table`.

        A column takes its cells from `made` if it is there. Otherwise it takes those of the column in this batch that
        `origin` names, and is null if there is none. A cell expires when the cell that it replaces does, or else with
        its row.
        """
        part = TablePart(table, self.part.static if static is None else static)
        picks = np.array([self.part.places.get(origin(column.name), -1) for column in part.columns])
        if not made and len(part.keys) == len(self.part.keys) and picks.tolist() == [*range(len(self.part.columns))]:
            return replace(self, part=part)
        taken = self.cells[:, picks]
        taken.lengths[:, picks < 0] = NULL
        sources = picks[len(part.keys) :] - len(self.part.keys)
        timed = taken.present[:, len(part.keys) :] & (sources >= 0)
        expiries = np.column_stack([self.expiries, self.row_expiries])[:, np.maximum(sources, -1)]
        expiries = np.where(timed, expiries, self.row_expiries[:, None])

        buffers = [taken.data]
        for at, column in enumerate(part.columns):
            if not made or (cells := made.get(column.name)) is None:
                continue
            taken.starts[:, at], taken.lengths[:, at] = cells.starts, cells.lengths
            if cells.data is not taken.data:
                taken.starts[:, at] += sum(map(len, buffers))
                buffers.append(cells.data)
            if column.type.is_multi_cell:  # The server stores an empty collection that is not frozen as null.
                taken.lengths[cells.element_counts(column.type) == 0, at] = NULL
        taken = Cells(np.concatenate(buffers) if len(buffers) > 1 else taken.data, taken.starts, taken.lengths)
        expiries[~taken.present[:, len(part.keys) :]] = NEVER
        result = replace(self, part=part, cells=taken, expiries=expiries, mixed_expiries=list(self.mixed_expiries))
        for row, at in np.argwhere(expiries < 0).tolist():
            if made and part.values[at].name in made:
                result._carry_element_expiries(row, at, self, int(sources[at]))
        return result

    def _carry_element_expiries(self, row: int, at: int, before: Batch, origin: int) -> None:
        """Give a changed collection its expiries. Elements that remain keep theirs, and new ones get the latest."""
        old, new = before.values.value(row, origin), self.values.value(row, at)
        type, times = self.part.values[at].type, self.element_expiries(row, at)
        if type != before.part.values[origin].type:
            self.expiries[row, at] = times.max()
        elif old != new:
            known = dict(zip(elements_of(old, type), times.tolist(), strict=True))
            self.set_element_expiries(
                row, at, np.array([known.get(each, times.max()) for each in elements_of(new, type)])
            )
