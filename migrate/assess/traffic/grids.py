"""Works out the cells that a statement's terms stand for, for many executions at once.

It gives what `rehearsal.statements.values.term_bytes` gives for one execution, and falls back on that for rare terms.
"""

import os
from collections.abc import Sequence

import numpy as np

from migrate.cql import terms as t
from migrate.cql.cells import Cells, stack
from migrate.cql.kernels import Ints
from migrate.cql.types import CqlType
from migrate.querylog.literals import typed, untyped
from migrate.rehearsal.statements.values import Values, term_bytes

_CAN_BE_EMPTY = frozenset({"text", "varchar", "ascii", "blob"})


class LoggedValues:
    """The values of some executions of one statement, with a column for each bind marker."""

    def __init__(self, values: Cells, markers: int, are_literals: bool) -> None:
        self.count = len(values)
        self._grid = values.fields(max(markers, 1))
        self._are_literals = are_literals

    def rows(self) -> list[Values]:
        rows = (self._grid.row(row) for row in range(self.count))
        return [list(map(untyped, row)) for row in rows] if self._are_literals else list(rows)

    def grid(self, terms: Sequence[tuple[t.Term, CqlType]]) -> Cells:
        columns = [self.column(term, type) for term, type in terms]
        if all(each.data is columns[0].data for each in columns):
            starts, lengths = [each.starts for each in columns], [each.lengths for each in columns]
            return Cells(columns[0].data, np.stack(starts, axis=1), np.stack(lengths, axis=1))
        whole = stack([each[:, None].pack().fields(1) for each in columns]).reshape(self.count)
        return Cells(whole.data, whole.starts.T.copy(), whole.lengths.T.copy())

    def column(self, term: t.Term, type: CqlType) -> Cells:
        match term:
            case t.Marker(index) if self._are_literals:
                return typed(self._grid[:, index], type)
            case t.Marker(index):
                cells = self._grid[:, index]
                if type.name in _CAN_BE_EMPTY:
                    return cells
                return Cells(cells.data, cells.starts, np.where(cells.lengths, cells.lengths, -1))  # empty was unset
            case t.Cast(inner):
                return self.column(inner, type)
            case t.FunctionCall(name) if name == "fromjson" or name.startswith("blobas") or name.endswith("asblob"):
                return Cells.of(term_bytes(term, type, row) for row in self.rows())
            case t.FunctionCall() | t.Arithmetic():  # As a key, each call of uuid() or now() is another partition.
                width = len(term_bytes(term, type, ()) or b"")
                data = np.frombuffer(os.urandom(width * self.count), np.uint8)
                return Cells(data, np.arange(self.count) * width, np.full(self.count, width))
        if not any(isinstance(part, t.Marker) for part in term.walk()):
            return self._constant(term_bytes(term, type, ()))
        if parts := _parts(term, type):
            if type.is_collection or type.name == "vector":
                count = len(parts) // (2 if type.name == "map" else 1)
                # A cell of four bytes, without its own length, is the collection's count.
                return (
                    self.grid([(t.Literal(t.LiteralKind.INTEGER, str(count)), CqlType("int")), *parts]).pack().skip(4)
                )
            return self.grid(parts).pack()
        return Cells.of(term_bytes(term, type, row) for row in self.rows())

    def list_lengths(self, term: t.Term) -> Ints:
        """Return how many values follow IN."""
        if isinstance(term, t.Marker):
            return np.maximum(self._grid[:, term.index].head(4).integers(), 0)
        return np.full(self.count, len(term.items) if isinstance(term, t.Items) else 0)

    def _constant(self, value: bytes | None) -> Cells:
        return Cells.of([value])[np.zeros(self.count, np.int64)]


def _parts(term: t.Term, type: CqlType) -> list[tuple[t.Term, CqlType]]:
    """Return the terms inside a collection, tuple or user type, each with its type."""
    match term:
        case t.MapLiteral(entries) if type.name == "map":
            return [pair for entry in entries for pair in zip(entry, type.args, strict=True)]
        case t.MapLiteral(entries) if type.name == "list":  # elements that are set by their index
            return [(value, type.args[0]) for _, value in entries]
        case t.UserTypeLiteral(fields) if type.name == "udt":
            given, null = dict(fields), t.Literal(t.LiteralKind.NULL, "null")
            return [(given.get(name, null), arg) for name, arg in zip(type.fields, type.args, strict=True)]
        case t.Items(items) if type.name in ("list", "set", "vector"):
            return [(item, type.args[0]) for item in items]
        case t.Items(items) if type.name == "tuple":
            return list(zip(items, type.args, strict=False))
    return []
