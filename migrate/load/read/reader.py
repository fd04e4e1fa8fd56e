"""Turning query results into batches in which every expiry is filled in.

An expiry is read with `TTL()` where possible, and otherwise recovered. Failing both, it follows the user's choice of
`unknown_ttl`, and the row is counted.
"""

import time
from dataclasses import dataclass, field

import numpy as np

from migrate.cluster.node_clocks import NodeClocks
from migrate.config.choices import UnknownTtl
from migrate.cql.batch import NEVER, Batch, TablePart
from migrate.cql.cells import Cells
from migrate.cql.kernels import Ints, Times
from migrate.engines.api import Worker
from migrate.engines.protocol import largest_page
from migrate.keyspaces.meter import RowMeter, read_units
from migrate.keyspaces.row_limits import encoded_sizes
from migrate.keyspaces.sizing import READ_UNIT_BYTES
from migrate.load.read.read_rate import AdaptiveReadRate
from migrate.load.read.selection import Selection
from migrate.load.read.ttl_recovery import BatchAsRead, TtlRecovery
from migrate.load.side import TableSide
from migrate.state.counts import Count, Counts
from migrate.state.units import Receipt, Task
from migrate.wire.frames import Consistency

_PAGE_BYTES = 4 * 2**20
_BYTES_PER_CELL = 16  # for the position and the length of a cell
_MOST_ROWS, _FIRST_ROWS, _FEWEST_TIMED_ROWS = 5000, 8, 16
_GROWTH = 32  # at most, from one page to the next
_PAGE_SECONDS = 2  # the time that handling a page should take, which is what a crash repeats
_PAGES_PER_BUDGET = 50  # pages in one second's read units; a scan reads a page before it pays for it
_MOST_ROWS_WITH_OBJECTS = 32  # rows in a page, if the size of their S3 objects is unknown until they are fetched
_CLOCK_CHECK_SECONDS = 2


@dataclass
class Page:
    """One page of a scan, as a batch of statics and a batch of rows, with the receipt that will account for it."""

    batches: list[Batch]
    receipt: Receipt = field(default_factory=Receipt)
    cells: Cells | None = None  # the result that a scan made the batches of


def read_units_at_once(worker: Worker, side: TableSide) -> int | None:
    """Return the most read units that one request should use, or None if there is no read budget."""
    budget = worker.config.read_units if side.cluster_info.capabilities.limited else None
    return budget and max(budget // _PAGES_PER_BUDGET, 1)


class PageSize:
    """Chooses how many rows to ask for next. It starts small, because rows can be a megabyte each."""

    def __init__(self, worker: Worker, side: TableSide, most: int | None = None) -> None:
        self._most, self._is_source = min(most or _MOST_ROWS, _MOST_ROWS), side.is_source
        if side.is_source and side.buckets:
            self._most = min(self._most, _MOST_ROWS_WITH_OBJECTS)
        units = read_units_at_once(worker, side)
        self._bytes = min(_PAGE_BYTES, READ_UNIT_BYTES * units) if units else _PAGE_BYTES
        self._ceiling = float(self._most)
        self._worker = worker
        self.rows = min(_FIRST_ROWS, self._most)

    @property
    def affordable(self) -> int:
        """The next page size, which is lowered to fit `source_limits`, and when `max_cost` is near."""
        by_rate = largest_page(self._worker.source_rows_per_second) if self._is_source else self.rows
        return int(min(self.rows, by_rate, self._worker.page_row_limit))

    def succeeded(self, cells: Cells, seconds: float) -> None:
        """Adapt the size to a page that held these cells and took this long to handle."""
        self._ceiling = min(self._ceiling * 1.1, self._most)
        if count := len(cells):
            by_memory = self._bytes * count / (len(cells.data) + _BYTES_PER_CELL * cells.starts.size)
            by_time = max(count * _PAGE_SECONDS / max(seconds, 1e-3), _FEWEST_TIMED_ROWS)
            self.rows = max(int(min(_GROWTH * self.rows, self._ceiling, by_memory, by_time)), 1)

    def shrink(self, rows: int) -> None:
        self.rows = max(min(rows, self.rows), 1)
        self._ceiling = self.rows


class TableReader:
    """Holds the connection pool and the SELECT for one side of a table, and makes batches of the results.

    `recorded_by` is a task whose assignment can look up the hidden expiries that rows were last written with.
    """

    def __init__(
        self, worker: Worker, side: TableSide, selection: Selection | None = None, recorded_by: Task | None = None
    ) -> None:
        self.worker = worker
        self.side = side
        self.pool = worker.pool(side.cluster_info)
        self.selection = selection or Selection(side)
        self.parts = side.parts
        self.can_split = side.cluster_info.capabilities.ordered_scans  # whether a read that fails can be cut up
        self._read_rate = AdaptiveReadRate()
        self._recovery = TtlRecovery(worker, side, recorded_by) if side.recovers_ttl else None
        self._clocks = None if side.cluster_info.capabilities.managed else NodeClocks(self.pool, side.node_clocks)

    @property
    def scan_level(self) -> Consistency:
        """The consistency level for the next page of a scan."""
        return Consistency.ALL if self._recovery and self._recovery.wants_all_replicas else Consistency.LOCAL_QUORUM

    def all_replicas_failed(self) -> None:
        """Note that a page could not be read at ALL, so that `scan_level` is LOCAL_QUORUM for a while."""
        assert self._recovery
        self._recovery.all_replicas_failed()

    async def batch(
        self,
        part: TablePart,
        cells: Cells,
        read_at: Times,
        counts: Counts,
        *,
        scanned: bool,
        agreed: bool = False,
    ) -> Batch:
        """Make a batch of result cells, and add its expiring rows and its unknown expiries to `counts`.

        `scanned` says that the rows are in the order of a scan, and `agreed` that they were read from every replica.
        """
        batch = self.selection.batch(part, cells, read_at)
        if self.side.buckets:
            with self.worker.waiting("S3"):
                batch = await self.side.buckets.fetch(batch, keep=self.side.is_source)
        if part.table.has_counters or (self.side.is_source and not self.side.ttl_enabled):
            return batch
        expiring = int(batch.expiring.sum())
        counts[Count.EXPIRING] += expiring
        hidden = [index for index, column in enumerate(part.values) if column.name in self.side.unreadable]
        rows = np.flatnonzero(self.side.hides_expiries(batch))
        timed, keys = bool(expiring or len(rows)), rows[:0]
        if self._recovery:
            reading = BatchAsRead(batch, cells[:, -1], hidden, scanned, np.full(len(batch), agreed))
            rows, keys = await self._recovery.recover(reading, rows)
            if reading.reads:
                counts[Count.EXPIRY_READS] += sum(reading.reads[row] for row in np.flatnonzero(batch.expiring).tolist())
        if len(rows) or len(keys):
            counts[Count.UNKNOWN_EXPIRY] += len(rows) + len(keys)
            counts[Count.UNKNOWN_KEY_ONLY] += int(batch.key_only[rows].sum()) + len(keys)
            self.guess_expiries(batch, rows, keys, hidden)
        # A page with no expiry is checked only now and then, in case a step has made the expiring rows vanish.
        if self._clocks and (timed or time.monotonic() - self._clocks.checked_at > _CLOCK_CHECK_SECONDS):
            await self._clocks.check_for_step()
        return batch

    async def pay(self, batches: list[Batch], counts: Counts, *, keys: int | None = None) -> None:
        """Count the read units of these batches on Keyspaces, and wait until the budget and the table allow them.

        A page of a scan is charged by the total size of its rows. Each of `keys` reads by key is charged, found or not.
        """
        if not self.side.cluster_info.capabilities.limited:
            return
        meter = RowMeter(self.side.table, self.side.client_timestamps)
        sizes = np.concatenate([np.arange(0), *(encoded_sizes(meter, batch) for batch in batches)])
        units = int(read_units(sizes.sum(keepdims=True) if keys is None else sizes).sum())
        units += 0 if keys is None else keys - len(sizes)
        counts[Count.READ_UNITS] += units
        await self.worker.pay_for_reads(units)
        ours = [cql for cql in self.pool.throttled_reads if cql.startswith(self.selection.cql)]
        throttled = sum(map(self.pool.throttled_reads.pop, ours))
        with self.worker.waiting("the table's read capacity"):
            await self._read_rate.pay(units, keys or 1, throttled)

    def guess_expiries(self, batch: Batch, rows: Ints, keys: Ints, hidden: list[int]) -> None:
        """Apply `unknown_ttl` to the hidden values or bare keys of `rows`, and to the keys alone of `keys`."""
        guesses = np.full(len(batch), NEVER)
        if self.side.unknown_ttl is UnknownTtl.DEFAULT and batch.part.table.default_ttl:
            guesses[:] = int(batch.read_at) + batch.part.table.default_ttl
        elif self.side.unknown_ttl is UnknownTtl.ROW:
            readable = batch.values.present.copy()
            readable[:, hidden] = False
            last = np.max(batch.last_expiries(), axis=1, where=readable, initial=0)
            guesses = np.where(readable.any(axis=1), last, NEVER)
        for column in hidden:
            batch.expiries[rows, column] = np.where(batch.values[rows, column].present, guesses[rows], NEVER)
        batch.row_expiries[rows] = np.where(batch.key_only, guesses, batch.last_cell_expiries())[rows]
        batch.row_expiries[keys] = np.maximum(batch.row_expiries, guesses)[keys]
