"""Turning a batch into the statements that write it, grouped in stages that are sent one after another.

A statement has one TTL and a limited number of columns, so a row can need several. Its INSERT gives the key the expiry
of the row as a whole, and carries the cells that live as long. UPDATEs carry the rest.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np

from migrate.cql.batch import NEVER, Batch
from migrate.cql.cells import NULL, Cells, collection_of, elements_of
from migrate.cql.kernels import Bools, Ints
from migrate.cql.schema import Column
from migrate.cql.types import CqlType
from migrate.keyspaces.meter import added_sizes
from migrate.load.statements import RowBinder, Template, Templates, render, unbindable
from migrate.wire.splice import BoundStatements, StatementTemplate


@dataclass(frozen=True)
class Stage:
    """Statements that can be sent together, because no two of them are for the same row."""

    rows: Ints
    bound: BoundStatements
    expiries: Ints
    appends: frozenset[int] = frozenset()  # rows whose statement extends a list, and so must never be sent twice
    added: Ints | None = None  # if the statements add elements, the billed bytes that each adds to its row at the least

    def without_zero_ttls(self) -> "Stage":
        """Leave the TTL out of the statements whose cells never expire. That is wrong in a table with a default TTL."""
        statements, permanent = self.bound.statements, self.expiries == NEVER
        if not permanent.any():
            return self
        twins = [each.without_ttl or each for each in statements]
        if permanent.all():
            return replace(self, bound=replace(self.bound, statements=twins))
        which = self.bound.which + len(statements) * permanent
        return replace(self, bound=replace(self.bound, statements=[*statements, *twins], which=which))


@dataclass(frozen=True)
class _Piece:
    """The statement that writes those elements of one collection or user type that share an expiry."""

    row: int
    statement: StatementTemplate
    value: bytes
    expiry: int
    appends: bool
    size: int  # no more than the billed bytes that it adds to its row


class Stager:
    """Makes the stages for batches of one table. No statement names more than `most_columns` value columns."""

    def __init__(self, templates: Templates, most_columns: int | None, *, exact: bool = False) -> None:
        part = templates.part
        count = len(part.values)
        step = most_columns or count or 1
        self._templates = templates
        self._spans = [range(first, min(first + step, count)) for first in range(0, count or 1, step)]
        self._insert = RowBinder(part, templates.insert, self._spans[0], exact=exact)
        self._updates = [RowBinder(part, templates.update, span, exact=exact) for span in self._spans]
        self._delete = RowBinder(part, templates.delete)

    def deletion(self, keys: Cells) -> list[Stage]:
        """Return the single stage that deletes the rows with these keys."""
        return [Stage(np.arange(len(keys)), self._delete.bind(keys), np.full(len(keys), NEVER))]

    def stages(self, batch: Batch, chosen: Bools, update_only: Bools | None = None) -> list[Stage]:
        """Return the stages that write the `chosen` values. A chosen null deletes its cell.

        Rows that are marked in `update_only` get no INSERT.
        """
        cells, keys = batch.cells, len(batch.part.keys)
        if update_only is None and self._takes_one_insert(batch):
            return [Stage(np.arange(len(batch)), self._insert.bind(cells, chosen), batch.row_expiries)]
        mixed_expiries = chosen & (batch.expiries < 0)
        if mixed_expiries.any():  # the first statement empties such a collection, and pieces refill it
            cells = Cells(cells.data, cells.starts, cells.lengths.copy())
            cells.lengths[:, keys:][mixed_expiries] = NULL
        inserted = np.ones(len(batch), bool) if update_only is None else ~update_only
        # A null travels with the INSERT. Without one, it must clear its cell even if the rest of the row has expired.
        null_expiries = np.where(inserted, batch.row_expiries, NEVER)
        expiries = np.where(cells[:, keys:].present, batch.expiries, null_expiries[:, None])

        first = self._within(self._spans[0], chosen) & (expiries == batch.row_expiries[:, None])
        first[~inserted] = False
        if batch.part.static:  # statics have no row to mark, and an INSERT that names none of them is refused
            inserted = first.any(axis=1)
        rows = np.flatnonzero(inserted)
        picked = slice(None) if inserted.all() else rows
        stages = [Stage(rows, self._insert.bind(cells[picked], first[picked]), batch.row_expiries[picked])]
        for span, binder in zip(self._spans, self._updates, strict=True):
            left = self._within(span, chosen & ~first)
            while left.any():
                rows = np.flatnonzero(left.any(axis=1))
                latest = np.max(expiries[rows], axis=1, where=left[rows], initial=0)
                taken = left[rows] & (expiries[rows] == latest[:, None])
                stages.append(Stage(rows, binder.bind(cells[rows], taken), latest))
                left[rows] &= ~taken
        return stages + self._piece_stages(batch, mixed_expiries)

    def _takes_one_insert(self, batch: Batch) -> bool:
        """Whether each row plainly does, because nothing expires. That is usual, and saves most of the work."""
        return len(self._spans) == 1 and not batch.part.static and not batch.expiring.any()

    def _within(self, span: range, chosen: Bools) -> Bools:
        inside = np.zeros_like(chosen)
        inside[:, span.start : span.stop] = chosen[:, span.start : span.stop]
        return inside

    def _piece_stages(self, batch: Batch, mixed_expiries: Bools) -> list[Stage]:
        turns: dict[int, list[_Piece]] = defaultdict(list)
        for row in np.flatnonzero(mixed_expiries.any(axis=1)).tolist():
            columns = np.flatnonzero(mixed_expiries[row]).tolist()
            for turn, piece in enumerate(each for column in columns for each in self._pieces(batch, row, column)):
                turns[turn].append(piece)
        return [_stage_of(batch, pieces) for pieces in turns.values()]

    def _pieces(self, batch: Batch, row: int, index: int) -> Iterator[_Piece]:
        """Split a value into groups of elements with the same expiry. A list is split so that its order is kept."""
        part, type = batch.part, batch.part.values[index].type
        keys = len(part.keys)
        timed = list(
            zip(
                batch.element_expiries(row, index).tolist(),
                elements_of(batch.values.value(row, index), type),
                strict=True,
            )
        )
        parts: list[tuple[Template, Column, bytes, int]]
        if type.is_collection:
            runs = groupby(timed if type.name == "list" else sorted(timed), key=lambda pair: pair[0])
            parts = [
                (self._templates.add, part.values[index], collection_of([element for _, element in run]), expiry)
                for expiry, run in runs
            ]
        else:
            parts = [
                (partial(self._templates.set_field, type.fields[field]), Column("", type.args[field]), value, expiry)
                for expiry, (field, value) in timed
            ]
        sizes = _least_sizes([value for _, _, value, _ in parts], type, static=part.static)
        for (template, column, value, expiry), size in zip(parts, sizes, strict=True):
            # The piece is bound from the slot after the keys, whichever column it belongs to.
            literal_cells = unbindable(
                [*part.keys, column], Cells.of_rows([(*batch.keys.row(row), value)], keys + 1)
            ).get(0, {})
            literals = {keys + index if slot == keys else slot: text for slot, text in literal_cells.items()}
            statement = _bound_from(render(template, [keys + index], literals), keys)
            yield _Piece(row, statement, value, expiry, type.name == "list", size)


def _least_sizes(values: list[bytes], type: CqlType, *, static: bool) -> list[int]:
    """Return the billed bytes of each piece's elements. A user type's few fields are not worth counting."""
    if not type.is_collection:
        return [0] * len(values)
    sizes: list[int] = added_sizes(Cells.of(values), type, static=static).tolist()
    return sizes


def _bound_from(statement: StatementTemplate, last_slot: int) -> StatementTemplate:
    twin = statement.without_ttl and _bound_from(statement.without_ttl, last_slot)
    return replace(statement, slots=tuple(min(slot, last_slot) for slot in statement.slots), without_ttl=twin)


def _stage_of(batch: Batch, pieces: list[_Piece]) -> Stage:
    statements = {statement: index for index, statement in enumerate({piece.statement for piece in pieces})}
    cells = Cells.of_rows([(*batch.keys.row(piece.row), piece.value) for piece in pieces], len(batch.part.keys) + 1)
    nothing = np.zeros(len(pieces), np.int64)
    return Stage(
        np.array([piece.row for piece in pieces]),
        BoundStatements(
            list(statements), np.array([statements[piece.statement] for piece in pieces]), cells, nothing, nothing
        ),
        np.array([piece.expiry for piece in pieces]),
        frozenset(piece.row for piece in pieces if piece.appends),
        np.array([piece.size for piece in pieces]),
    )
