"""The CQL statements that read or write one row by its key, and the binding of rows to them."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from migrate.cql.batch import TablePart
from migrate.cql.canonical import changed_by_binding
from migrate.cql.cells import UNSET, Cells
from migrate.cql.kernels import Bools
from migrate.cql.quoting import quote_name
from migrate.cql.schema import Column
from migrate.cql.values import literal
from migrate.load.clauses import names
from migrate.wire.splice import TIMESTAMP, TTL, BoundStatements, StatementTemplate

# Each prepared statement costs the server memory and each connection a round trip, so a template gets only this many.
_MOST_SHAPES = 64


class Markers:
    """Supplies the bind markers while a statement's text is built.

    Call it with a slot, which is a column's position, TTL or TIMESTAMP. It returns `?` and notes the slot's turn, or
    returns the literal that it has for that slot.
    """

    def __init__(self, literals: Mapping[int, str], *, ttl: bool = True) -> None:
        self._literals = literals
        self.ttl = ttl  # whether the statement may have a TTL
        self.slots: list[int] = []

    def __call__(self, slot: int) -> str:
        if slot in self._literals:
            return self._literals[slot]
        self.slots.append(slot)
        return "?"


# A function that returns a statement's text. It takes the markers, and the columns to name as positions in
# `part.columns`. It must ask for markers in the order in which they stand in the text.
Template = Callable[[Markers, Sequence[int]], str]


@dataclass(frozen=True)
class Templates:
    """The templates for a table's rows, or for its statics. With `stamped`, writes have a USING TIMESTAMP clause."""

    part: TablePart
    with_ttl: bool = False
    stamped: bool = False

    def insert(self, mark: Markers, columns: Sequence[int]) -> str:
        columns = [*range(len(self.part.keys)), *columns]
        listed = names(self.part.columns[index] for index in columns)
        return f"INSERT INTO {self._table} ({listed}) VALUES ({', '.join(map(mark, columns))}){self._using(mark)}"

    def update(self, mark: Markers, columns: Sequence[int]) -> str:
        return self._update(mark, "{name} = {value}", columns)

    def add(self, mark: Markers, columns: Sequence[int]) -> str:
        """Increment counters, or add elements to collections."""
        return self._update(mark, "{name} = {name} + {value}", columns)

    def set_field(self, field: str, mark: Markers, columns: Sequence[int]) -> str:
        return self._update(mark, "{name}.{field} = {value}", columns, field=quote_name(field))

    def delete(self, mark: Markers, columns: Sequence[int]) -> str:
        """Delete these columns, or without any the whole row.

        Statics are always deleted by name, because their key alone would delete the whole partition.
        """
        deleted = self.part.values if self.part.static and not columns else [self.part.columns[at] for at in columns]
        using = f" USING TIMESTAMP {mark(TIMESTAMP)}" if self.stamped else ""
        return f"DELETE {names(deleted)}{' ' if deleted else ''}FROM {self._table}{using} WHERE {self.key(mark)}"

    def key(self, mark: Markers) -> str:
        return " AND ".join(f"{quote_name(column.name)} = {mark(at)}" for at, column in enumerate(self.part.keys))

    @property
    def _table(self) -> str:
        return self.part.table.cql_name

    def _using(self, mark: Markers) -> str:
        options = [f"TTL {mark(TTL)}"] if self.with_ttl and mark.ttl else []
        options += [f"TIMESTAMP {mark(TIMESTAMP)}"] if self.stamped else []
        return f" USING {' AND '.join(options)}" if options else ""

    def _update(self, mark: Markers, form: str, columns: Sequence[int], **more: str) -> str:
        head = f"UPDATE {self._table}{self._using(mark)}"
        changes = (form.format(name=quote_name(self.part.columns[at].name), value=mark(at), **more) for at in columns)
        return f"{head} SET {', '.join(changes)} WHERE {self.key(mark)}"


def render(template: Template, columns: Sequence[int], literals: Mapping[int, str]) -> StatementTemplate:
    """Build the statement that a template gives for these columns."""

    def build(markers: Markers) -> StatementTemplate:
        return StatementTemplate(template(markers, columns), tuple(markers.slots), bool(literals))

    statement = build(Markers(literals))
    return replace(statement, without_ttl=build(Markers(literals, ttl=False))) if TTL in statement.slots else statement


def unbindable(columns: Sequence[Column], cells: Cells) -> dict[int, dict[int, str]]:
    """Return literals, by row and column, for the few values that the server would change if they were bound."""
    literals: dict[int, dict[int, str]] = {}
    for index, column in enumerate(columns):
        if column.type.is_collection:
            for row in np.flatnonzero(changed_by_binding(cells[:, index], column.type)).tolist():
                literals.setdefault(row, {})[index] = literal(cells.value(row, index), column.type)
    return literals


class RowBinder:
    """Binds rows to the statements of one template.

    The set of columns that a row writes is its shape. Each shape gets a statement that names only those columns, so
    that nothing depends on how Keyspaces treats unset values. Once there are too many shapes, rows share one statement
    that names all of `span`. Protocol v3 takes an unset value for a null, so there `exact` must be set, which lifts the
    limit on shapes.
    """

    def __init__(self, part: TablePart, template: Template, span: Sequence[int] = (), *, exact: bool = False) -> None:
        self._most = math.inf if exact else _MOST_SHAPES
        self._part = part
        self._template = template
        self._whole = render(template, [len(part.keys) + index for index in span], {})
        self._known: dict[bytes, StatementTemplate] = {}

    def bind(self, cells: Cells, chosen: Bools | None = None) -> BoundStatements:
        """Bind each row of `cells`, which starts with the keys. `chosen` marks the values that each row writes."""
        keys = len(self._part.keys)
        which = np.zeros(len(cells), np.int64)
        if chosen is None:
            chosen = np.zeros((len(cells), 0), bool)
        shapes = chosen[:1]
        if not chosen.all():
            lengths = cells.lengths.copy()
            lengths[:, keys:][~chosen] = UNSET
            cells = Cells(cells.data, cells.starts, lengths)
            if (chosen != shapes).any():
                codes = np.ascontiguousarray(np.packbits(chosen, axis=1))
                codes = codes.view("u1" if codes.shape[1] == 1 else f"V{codes.shape[1]}").ravel()
                _, firsts, which = np.unique(codes, return_index=True, return_inverse=True)
                shapes = chosen[firsts]
        if len(shapes) > self._most:
            statements, which = [self._whole], np.zeros_like(which)
        else:
            statements = [self._statement(shape) for shape in shapes]
        for row, literals in unbindable(self._part.columns[: cells.starts.shape[1]], cells).items():
            which[row] = len(statements)
            statements.append(render(self._template, (keys + np.flatnonzero(chosen[row])).tolist(), literals))
        nothing = np.zeros(len(cells), np.int64)
        return BoundStatements(statements, which, cells, nothing, nothing)

    def _statement(self, shape: Bools) -> StatementTemplate:
        code = shape.tobytes()
        if code not in self._known and len(self._known) < self._most:
            self._known[code] = render(self._template, (len(self._part.keys) + np.flatnonzero(shape)).tolist(), {})
        return self._known.get(code, self._whole)
