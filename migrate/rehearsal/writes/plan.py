"""Works out what the executions of one INSERT, UPDATE or DELETE cost, and which of them the service refuses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from migrate.cql import statements as s
from migrate.cql import terms as t
from migrate.cql.batch import NEVER, Batch, TablePart
from migrate.cql.cells import Cells
from migrate.cql.kernels import Bools, Hashes, Ints, Times
from migrate.cql.schema import Column
from migrate.cql.types import CqlType
from migrate.keyspaces import limits
from migrate.keyspaces.meter import RowMeter, mixed_write_units, write_units
from migrate.keyspaces.row_limits import encoded_sizes, limit_violations
from migrate.keyspaces.rules import inspection, request_checks
from migrate.rehearsal.protocol.replies import RefusalError, refuse_if
from migrate.rehearsal.protocol.requests import Bindings
from migrate.rehearsal.schema.catalog import TableEntry
from migrate.rehearsal.statements.values import (
    TEXT,
    Values,
    bound_values,
    by_column,
    read_json,
    term_bytes,
    value_bytes,
)
from migrate.wire import frames
from migrate.wire.frames import MalformedError

_NULL = t.Literal(t.LiteralKind.NULL, "null")
_TTL, _TIMESTAMP = CqlType("int"), CqlType("bigint")

Refusals = dict[int, RefusalError]  # by the position of the execution


def measure_part(entry: TableEntry, part: TablePart, cells: Cells, expiring: Bools) -> tuple[Ints, Refusals]:
    """Returns the size of each row, or of each partition's static data, and refusals for those over a limit."""
    meter = RowMeter(entry.table, entry.client_timestamps)
    no_expiries = np.empty((len(cells), 0), np.int64)  # the meter needs only each row's expiry, not each cell's
    batch = Batch(part, cells, no_expiries, np.where(expiring, 0, NEVER), expiring, 0)
    sizes = encoded_sizes(meter, batch)
    reasons = limit_violations(meter, batch, sizes, entry.ttl_enabled)
    return sizes, {row: RefusalError(*request_checks.oversized(reason)) for row, reason in reasons.items()}


@dataclass(frozen=True)
class MeasuredWrites:
    """The sizes, write units and refusals of several executions of one statement."""

    grid: Cells
    expiring: Bools
    sizes: dict[bool, Ints]  # under False the size of each row, and under True that of its static data
    units: Ints
    refusals: Refusals


class WritePlan:
    """What can be worked out once for a write on one version of its table.

    Executions are measured as a grid of cells. It has a row for each execution, and a column for each table column that
    the statement names, followed by any TTL and timestamp.
    """

    def __init__(self, statement: s.Write, entry: TableEntry) -> None:
        self.statement, self.entry = statement, entry
        self._json = statement.json if isinstance(statement, s.Insert) else None
        given = _terms_by_column(statement)
        if self._json:
            given = {column.name: _NULL for column in entry.table.columns}
        self.named = replace(entry.table, columns=tuple(each for each in entry.table.columns if each.name in given))
        self._check(given)
        self.names_row = self.named.primary_key == entry.table.primary_key
        self.is_range_delete = inspection.is_range_delete(statement, entry.table)

        self._parts = {False: TablePart(self.named)}
        if self.named.statics:
            self._parts[True] = TablePart(self.named, static=True)
        self._positions = {
            static: np.array([self.named.columns.index(column) for column in part.columns])
            for static, part in self._parts.items()
        }
        self.terms = [(given[column.name], column.type) for column in self.named.columns]
        using = ((statement.ttl, _TTL), (statement.timestamp, _TIMESTAMP))
        self.terms += [(term, type) for term, type in using if term]
        self._slots = [term.index for term, _ in self.terms if isinstance(term, t.Marker)]

    def measure(self, executions: Sequence[Bindings], unix_time: float) -> MeasuredWrites:
        return self.measure_grid(*self.grid(executions), unix_time)

    def measure_grid(self, grid: Cells, refusals: Refusals, unix_time: float | Times) -> MeasuredWrites:
        """Measures a grid that has a column for each of `terms`. `refusals` are those that were found in making it."""
        width = len(self.named.columns)
        expiring = np.full(len(grid), self.entry.table.default_ttl > 0 and not isinstance(self.statement, s.Delete))
        if self.statement.ttl:
            ttls = grid[:, width].integers()
            expiring |= grid[:, width].present  # A TTL of 0 is billed like any other.
            refusals |= {
                row: RefusalError(*request_checks.TTL_TOO_LONG) for row in _rows(ttls > limits.MAX_TTL_SECONDS)
            }
        if self.statement.timestamp:
            stamps, (earliest, latest) = grid[:, -1].integers() - unix_time * 1e6, request_checks.timestamp_window(0)
            outside = grid[:, -1].present & ((stamps < earliest) | (stamps > latest))
            refusals |= {row: RefusalError(*request_checks.TIMESTAMP_OUTSIDE_WINDOW) for row in _rows(outside)}

        sizes = {}
        for static, part in self._parts.items():
            sizes[static], oversized = measure_part(self.entry, part, grid[:, self._positions[static]], expiring)
            refusals |= oversized
        units = write_units(sizes[False])
        if self.named.statics:
            sets_statics = grid[:, self._positions[True][len(self.named.partition_key) :]].present.any(axis=1)
            mixed = np.where(sets_statics, mixed_write_units(sizes[True], sizes[False]), units)
            units = np.where(self._writes_row(grid), mixed, write_units(sizes[True]))
        return MeasuredWrites(grid, expiring, sizes, units, refusals)

    def is_exact(self, column: Column) -> bool:
        """Whether the grid has the bytes that the backend stores. It has not for a function, or a set to be sorted."""
        term, _ = self.terms[self.named.columns.index(column)]
        if any(len(each.columns) > 1 and column.name in each.columns for each in self.statement.where):
            return False
        if column.type.names & {"set", "map"}:
            return isinstance(term, t.Marker)
        return not any(isinstance(each, t.FunctionCall | t.Arithmetic) for each in term.walk())

    def partitions(self, grid: Cells) -> Cells:
        """Returns each execution's partition key, packed into one cell."""
        return grid[:, : len(self.named.partition_key)].pack()

    def identities(self, grid: Cells, static: bool) -> Hashes:
        """Returns a hash that identifies each execution's row, or its partition if `static`, across all tables."""
        keys = grid[:, : len(self._parts[static].keys)].pack()
        high, low = divmod(self.entry.id.int, 2**64)  # the ids of one node's tables share their low half
        return keys.hashes() ^ np.uint64(high ^ low)

    def _check(self, given: dict[str, t.Term]) -> None:
        statement, entry = self.statement, self.entry
        if unknown := given.keys() - {column.name for column in self.named.columns}:
            fix = "Correct the name. After ALTER TABLE ... ADD, wait until the table is ACTIVE."
            raise RefusalError(f"Undefined column name {min(unknown)}", fix)
        if self.named.partition_key != entry.table.partition_key:
            raise RefusalError("Some partition key parts are missing", "Give each column of the partition key.")
        if statement.ttl and not entry.ttl_enabled:
            raise RefusalError(*request_checks.ttl_not_enabled(statement.table))
        if statement.timestamp and not entry.client_timestamps:
            raise RefusalError(*request_checks.timestamps_not_enabled(statement.table))
        if not (self._json or isinstance(statement, s.Delete)):
            refuse_if(request_checks.check_column_count(len(self.named.regulars), entry.ttl_enabled))

    def grid(self, executions: Sequence[Bindings]) -> tuple[Cells, Refusals]:
        """Builds the grid. If every term is a bind marker, the cells are read in place from the requests' bodies."""
        if len(self._slots) == len(self.terms):
            width = max(self._slots) + 1
            if all(each.count >= width and not each.named for each in executions):
                bodies = [each.body for each in executions]
                lengths = np.fromiter(map(len, bodies), np.int64, len(bodies))
                whole = Cells(np.frombuffer(b"".join(bodies), np.uint8), np.cumsum(lengths) - lengths, lengths)
                return whole.skip(np.array([each.start for each in executions])).fields(width)[:, self._slots], {}
        rows, refusals = [b""] * len(executions), {}
        for index, execution in enumerate(executions):
            try:
                rows[index] = b"".join(map(frames.value, self._row(bound_values(self.statement, execution))))
            except RefusalError as refusal:
                refusals[index] = refusal
            except MalformedError as error:
                refusals[index] = RefusalError(str(error), "Send as many values as the request says it has.")
        return Cells.of(rows).fields(len(self.terms)), refusals

    def _row(self, values: Values) -> Values:
        row = [term_bytes(term, type, values) for term, type in self.terms]
        if self._json:
            document = by_column(read_json(term_bytes(self._json, TEXT, values)))
            count = sum(column.name in document for column in self.named.regulars)
            refuse_if(request_checks.check_column_count(count, self.entry.ttl_enabled))
            for index, column in enumerate(self.named.columns):
                row[index] = value_bytes(document.get(column.name), column.type)
        return row

    def _writes_row(self, grid: Cells) -> Bools:
        """For a statement that names static columns, marks the executions that also write a regular row.

        An INSERT with a whole primary key creates a row even if it sets no regular column.
        """
        if not isinstance(self.statement, s.Insert) or not self.named.clustering_key:
            return np.full(len(grid), bool(self.named.regulars))
        return grid[:, len(self.named.partition_key)].present


def _rows(chosen: Bools) -> list[int]:
    rows: list[int] = np.flatnonzero(chosen).tolist()
    return rows


def _terms_by_column(statement: s.Write) -> dict[str, t.Term]:
    """Returns a term for each column that is named. Assignments to parts of one column become one literal."""
    given = {name: part.right for part in statement.where if part.operator == "=" for name in part.columns[:1]}
    match statement:
        case s.Insert(columns, values):
            given |= zip(columns, values, strict=True)
        case s.Delete(targets):
            given |= {t.columns_in(target)[0]: _NULL for target in targets}
        case s.Update(assignments):
            for each in assignments:
                given[each.column] = _gathered(given.get(each.column), each)
    return given


def _gathered(earlier: t.Term | None, assignment: s.Assignment) -> t.Term:
    match assignment.target:
        case t.Field(_, name):
            fields = earlier.fields if isinstance(earlier, t.UserTypeLiteral) else ()
            return t.UserTypeLiteral((*fields, (name, assignment.value)))
        case t.Element(_, key):
            entries = earlier.entries if isinstance(earlier, t.MapLiteral) else ()
            return t.MapLiteral((*entries, (key, assignment.value)))
    return assignment.value
