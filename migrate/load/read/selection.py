"""The SELECT that reads a table's cells with their TTLs, and its result as batches."""

import numpy as np

from migrate import clock
from migrate.cql.batch import NEVER, Batch, TablePart
from migrate.cql.cells import Cells, any_in_row, offsets
from migrate.cql.kernels import Bools, Ints, Times
from migrate.cql.quoting import quote_name
from migrate.load.clauses import names, token_of
from migrate.load.side import TableSide
from migrate.state.units import Key

_CLOCK_SLACK_SECONDS = 300


class Selection:
    """The SELECT for one side of a table, and the layout of its result.

    The result has the table's columns, then the TTLs that can be read, then any write times, and last the token.
    """

    def __init__(self, side: TableSide) -> None:
        table = self._table = side.table
        timed = [column for column in table.statics + table.regulars if column.name not in side.unreadable]
        timed = timed if not table.has_counters and (side.ttl_enabled or side.has_ttl_function) else []
        ttls = "".join(f", TTL({quote_name(column.name)})" for column in timed)
        self._began_at = side.began_at
        dated = [each for each in timed if not each.type.is_multi_cell] if side.began_at else []
        dated = dated if side.client_timestamps or not side.cluster_info.capabilities.managed else []
        times = "".join(f", WRITETIME({quote_name(column.name)})" for column in dated)
        self.cql = f"SELECT {names(table.columns)}{ttls}{times}, {token_of(table)} FROM {table.cql_name}"
        self.width = len(table.columns) + len(timed) + len(dated) + 1
        self._time_places = {each.name: at for at, each in enumerate(dated, len(table.columns) + len(timed))}
        self._places = {column.name: index for index, column in enumerate(table.columns)}
        self._ttl_places = {column.name: index for index, column in enumerate(timed, len(table.columns))}

    def key(self, cells: Cells, row: int) -> Key:
        return cells[:, : len(self._table.primary_key)].row(row)

    def holds(self, part: TablePart, cells: Cells) -> Bools:
        """Mark the rows of a result that have anything for this part, which is the table's rows or its statics."""
        if part.static:
            return any_in_row(cells[:, [self._places[column.name] for column in part.values]].present)
        return ~self._static_only(cells)

    def batch(self, part: TablePart, cells: Cells, read_at: Times) -> Batch:
        """Make a batch of result cells, in which hidden expiries are left at NEVER.

        Reads and writes both round the time down to whole seconds, so that a TTL does not lose a second on the way.
        """
        seconds = read_at.astype(np.int64)
        batch = Batch(
            part,
            cells[:, _columns_index([self._places[column.name] for column in part.columns])],
            np.full((len(cells), len(part.values)), NEVER, order="F"),  # by column, like the cells: numpy is far faster
            np.full(len(cells), NEVER),
            self._static_only(cells) if part.static else np.ones(len(cells), bool),
            float(read_at.min(initial=clock.now())),
            since=None if self._began_at is None else self._since(part, cells, int(self._began_at), seconds),
        )
        has_ttls = any_in_row(cells.present.T)
        for index, column in enumerate(part.values):
            if (place := self._ttl_places.get(column.name)) is None or not has_ttls[place]:
                continue
            if column.type.is_multi_cell:
                _set_element_expiries(batch, index, cells[:, place], seconds)
            else:
                batch.expiries[:, index] = _expiries(cells[:, place], seconds)
        if batch.has_expiring_cells:
            batch.derive_row_expiries()
        return batch

    def _since(self, part: TablePart, cells: Cells, began_at: int, read_at: Ints) -> Ints:
        """Return, for each row, the later of the copy's start and the row's last write.

        An application can use any number as a timestamp, so one that lies in the future is ignored.
        """
        since = np.full(len(cells), began_at)
        for place in (self._time_places[each.name] for each in part.values if each.name in self._time_places):
            written = cells[:, place].integers() // 10**6
            since = np.where(written <= read_at + _CLOCK_SLACK_SECONDS, np.maximum(since, written), since)
        return since

    def _static_only(self, cells: Cells) -> Bools:
        if not self._table.statics:
            return np.zeros(len(cells), bool)
        return ~cells[:, len(self._table.partition_key)].present


def _columns_index(places: list[int]) -> slice | list[int]:
    """The first columns of a grid can be taken without a copy."""
    return slice(len(places)) if places == [*range(len(places))] else places


def _expiries(ttls: Cells, seconds: Ints) -> Ints:
    return np.where(ttls.present, seconds + ttls.integers(), NEVER)


def _set_element_expiries(batch: Batch, column: int, ttls: Cells, seconds: Ints) -> None:
    """Set expiries from the result of `TTL()` on a collection or user type, which has an entry for each element."""
    rows = np.flatnonzero(ttls.lengths > 4 + 4 * ttls.head(4).integers())
    if not len(rows):
        return
    type = batch.part.values[column].type
    if type.is_collection:
        grid, counts = ttls[rows].elements()
        slots = grid[:, 0]
    else:
        present = batch.values[rows, column].fields(len(type.args)).present
        counts = np.count_nonzero(present, axis=1)
        slots = ttls[rows].skip(4).fields(len(type.args))[present]
    expiries = _expiries(slots, np.repeat(seconds[rows], counts))
    bounds = offsets(counts)
    first, last = np.minimum.reduceat(expiries, bounds[:-1]), np.maximum.reduceat(expiries, bounds[:-1])
    batch.expiries[rows, column] = last
    for index in np.flatnonzero(first != last):
        batch.set_element_expiries(rows[index], column, expiries[bounds[index] : bounds[index + 1]])
