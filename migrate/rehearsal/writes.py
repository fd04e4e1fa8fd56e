"""What the executions of one INSERT, UPDATE or DELETE cost, and which of them the service refuses."""

import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from migrate.cql import statements as s
from migrate.cql import terms as t
from migrate.cql.batch import NEVER, Batch, Part
from migrate.cql.cells import Cells
from migrate.cql.kernels import Bools, Ints
from migrate.cql.types import CqlType
from migrate.keyspaces import limits
from migrate.keyspaces.meter import Meter, mixed_write_units, write_units
from migrate.keyspaces.row_limits import encoded_sizes, past_limits
from migrate.rehearsal.catalog import TableState
from migrate.rehearsal.literals import TEXT, Values, bound_values, by_column, read_json, term_bytes, value_bytes
from migrate.rehearsal.replies import RefusalError
from migrate.rehearsal.requests import Bindings
from migrate.wire import frames
from migrate.wire.frames import MalformedError

NO_TIMESTAMPS = "Client-side timestamps are not enabled for this table, so it has no USING TIMESTAMP or WRITETIME"
OUTSIDE_WINDOW = "The timestamp must be between 2 days in the past and 5 minutes in the future"

_NULL = t.Literal(t.LiteralKind.NULL, "null")
_TTL, _TIMESTAMP = CqlType("int"), CqlType("bigint")


def timestamp_window() -> tuple[float, float]:
    now = time.time()
    return (now - 2 * 86_400) * 1e6, (now + 5 * 60) * 1e6


class WritePlan:
    """Each execution is read as a row of cells: the columns that the statement names, then any TTL and timestamp."""

    def __init__(self, statement: s.Write, state: TableState) -> None:
        self.state = state
        self._statement = statement
        self._json = statement.json if isinstance(statement, s.Insert) else None
        self._meter = Meter(state.table, state.client_timestamps)
        given = _given(statement)
        if self._json:
            given = {column.name: _NULL for column in state.table.columns}
        self._named = replace(state.table, columns=tuple(each for each in state.table.columns if each.name in given))
        self._check(given)

        self._rows, self._statics = Part(self._named), Part(self._named, static=True)
        self._places = {
            part.static: np.array([self._named.columns.index(column) for column in part.columns])
            for part in (self._rows, self._statics)
        }
        self._terms = [(given[column.name], column.type) for column in self._named.columns]
        using = ((statement.ttl, _TTL), (statement.timestamp, _TIMESTAMP))
        self._terms += [(term, type) for term, type in using if term]
        self._slots = [term.index for term, _ in self._terms if isinstance(term, t.Marker)]
        self._salt = np.uint64(hash(state.id))

    def measure(self, executions: Sequence[Bindings]) -> tuple[list[int], list[int], dict[int, str]]:
        """The units and the partition of each execution, and the reasons for those that are refused."""
        grid, refusals = self._grid(executions)
        width = len(self._named.columns)
        expiring = np.full(len(grid), self.state.table.default_ttl > 0 and not isinstance(self._statement, s.Delete))
        if self._statement.ttl:
            ttls = grid[:, width].integers()
            expiring = np.where(grid[:, width].present, ttls > 0, expiring)
            refusals |= _where(ttls > limits.MAX_TTL_SECONDS, f"The TTL is above {limits.MAX_TTL_SECONDS:,} seconds")
        if self._statement.timestamp:
            stamps, (earliest, latest) = grid[:, -1].integers(), timestamp_window()
            refusals |= _where(grid[:, -1].present & ((stamps < earliest) | (stamps > latest)), OUTSIDE_WINDOW)

        row_sizes = self._sizes(self._rows, grid, expiring, refusals)
        units = write_units(row_sizes)
        if self._named.statics:
            static_sizes = self._sizes(self._statics, grid, expiring, refusals)
            sets_statics = grid[:, self._places[True][len(self._statics.keys) :]].present.any(axis=1)
            mixed = np.where(sets_statics, mixed_write_units(static_sizes, row_sizes), units)
            units = np.where(self._writes_row(grid), mixed, write_units(static_sizes))
        partitions = grid[:, : len(self._named.partition_key)].pack().hashes() ^ self._salt
        return units.tolist(), partitions.tolist(), refusals

    def _check(self, given: dict[str, t.Term]) -> None:
        statement, state = self._statement, self.state
        if unknown := given.keys() - {column.name for column in self._named.columns}:
            raise RefusalError(f"Undefined column name {min(unknown)}")
        if self._named.partition_key != state.table.partition_key:
            raise RefusalError("Some partition key parts are missing")
        if statement.ttl and not state.ttl_enabled:
            raise RefusalError("TTL is not yet supported.")
        if statement.timestamp and not state.client_timestamps:
            raise RefusalError(NO_TIMESTAMPS)
        # The shared rule knows of TTL only from the statement and the table's default, not from its setting.
        count, limit = len(self._named.regulars), limits.COLUMNS_PER_WRITE_WITH_TTL
        if state.ttl_enabled and count > limit and not (self._json or isinstance(statement, s.Delete)):
            raise RefusalError(f"The statement sets {count} regular columns, and the limit with TTL is {limit}.")

    def _grid(self, executions: Sequence[Bindings]) -> tuple[Cells, dict[int, str]]:
        if len(self._slots) == len(self._terms):
            width = max(self._slots) + 1
            if all(each.count >= width and not each.named for each in executions):
                return Cells.of([each.body[each.start :] for each in executions]).fields(width)[:, self._slots], {}
        rows, refusals = [], {}
        for index, execution in enumerate(executions):
            try:
                rows.append(b"".join(map(frames.value, self._row(bound_values(self._statement, execution)))))
            except (RefusalError, MalformedError) as refusal:
                rows.append(b"")
                refusals[index] = str(refusal)
        return Cells.of(rows).fields(len(self._terms)), refusals

    def _row(self, values: Values) -> Values:
        row = [term_bytes(term, type, values) for term, type in self._terms]
        if self._json:
            document = by_column(read_json(term_bytes(self._json, TEXT, values)))
            for index, column in enumerate(self._named.columns):
                row[index] = value_bytes(document.get(column.name), column.type)
        return row

    def _sizes(self, part: Part, grid: Cells, expiring: Bools, refusals: dict[int, str]) -> Ints:
        no_expiries = np.empty((len(grid), 0), np.int64)  # the row's own says all that the meter asks
        batch = Batch(part, grid[:, self._places[part.static]], no_expiries, np.where(expiring, 0, NEVER), expiring, 0)
        sizes = encoded_sizes(self._meter, batch)
        refusals |= past_limits(self._meter, batch, sizes, self.state.ttl_enabled)
        return sizes

    def _writes_row(self, grid: Cells) -> Bools:
        """Of a statement that names statics. An INSERT with a whole key makes a row even without regular columns."""
        if not isinstance(self._statement, s.Insert) or not self._named.clustering_key:
            return np.full(len(grid), bool(self._named.regulars))
        return grid[:, len(self._named.partition_key)].present


def _where(refused: Bools, reason: str) -> dict[int, str]:
    return dict.fromkeys(np.flatnonzero(refused).tolist(), reason)


def _given(statement: s.Write) -> dict[str, t.Term]:
    """A term for each column that is named. Assignments to the parts of one column are gathered into a literal."""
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
