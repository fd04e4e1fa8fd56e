"""Recovering hidden expiries, which `TTL()` cannot read, by reading rows as of future times.

The expiry of a row's key (its row marker) is always hidden. Before Cassandra 5.0, so are those of collections and user
types. `expiry_search` finds the second at which each disappears. The module `future_reads` explains how such reads are
kept safe, and how the replicas are made to agree first.
"""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import filterfalse

import numpy as np

from migrate.cql.batch import NEVER, Batch
from migrate.cql.cells import Cells, Element, elements_of, offsets
from migrate.cql.kernels import Bools, Hashes, Ints
from migrate.cql.schema import Column
from migrate.cql.types import CqlType
from migrate.engines.api import Worker
from migrate.load.read.expiry_search import SLACK_SECONDS, ElementsAt, ExpirySearch, Losses, ReadAsOf, element_expiries
from migrate.load.read.future_reads import ProbeRefusedError, RowPosition, RowProbe, clauses_between, owners_of, select
from migrate.load.side import TableSide
from migrate.state.units import Task
from migrate.wire.frames import BodyReader
from migrate.wire.messages import RequestError

_AT_ONCE = 64
_MOST_ATTEMPTS = 4
_FEWEST_ROWS_TO_SCAN = 16  # fewer rows are cheaper to read by key
# The most rows that a scan for keys may read for each row that it is about. A read by key costs as much as about a
# hundred scanned keys, but `source_limits` count the two alike.
_SCANNED_PER_KEY, _SCANNED_PER_KEY_IF_LIMITED = 100, 4
_SHARED_SECONDS = 4  # rows whose cells expire this close together are read as of the same second
_FEWEST_ELEMENTS_TO_PICK = 32  # a row with fewer is read whole
_PICKED_COUNTS = 1, 4, 16, 64, 256  # of the elements that one read names; each count is another prepared statement
_PAUSE_SECONDS = 30  # no scan reads at ALL for this long after such a read has failed
_WAITING = "reading hidden expiries"

_KEY_IS_THERE: ElementsAt = (((0, b""),),)
_KEY_IS_GONE: ElementsAt = ((),)


@dataclass(frozen=True)
class BatchAsRead:
    """A batch, with how it was read. `hidden` lists the value columns on which the cluster refuses `TTL()`."""

    batch: Batch
    tokens: Cells
    hidden: list[int]
    scanned: bool  # whether its rows are in the order of a scan
    agreed: Bools  # the rows that every replica is known to hold alike
    recorded: dict[int, list[int]] = field(default_factory=dict)  # the expiries that rows were last written with
    gone_at: dict[int, int] = field(default_factory=dict)  # a second on the server's clock as of which a row was gone
    reads: Counter[int] = field(default_factory=Counter)  # the reads by key of each row

    def place(self, row: int) -> RowPosition:
        return self.batch.keys.row(row), self.tokens.value(row)


class TtlRecovery:
    """Finds the hidden expiries of the batches that are read from one table.

    If the assignment of the task `recorded_by` knows the expiries that rows were last written with, those come first.
    """

    def __init__(self, worker: Worker, side: TableSide, recorded_by: Task | None = None) -> None:
        assert side.clock_offset is not None
        self._worker = worker
        self._side = side
        self._recorded_by, self._expects_recorded = recorded_by, False
        self._offset = round(side.clock_offset)
        self._pool = worker.pool(replace(side.cluster_info, protocol=5))
        self._end = (
            2**32 - 3 if side.cluster_info.release >= (5,) else 2**31 - 2
        )  # the last second that the server counts
        self._reads = 0  # reads by key that have not yet been counted against `source_limits`
        self._search = ExpirySearch(self._end)
        self._needed: dict[bool, bool] = {}  # whether the last batch of rows, and of statics, hid any expiry
        self._paused_until = 0.0
        self._unfiltered = False  # whether a guardrail forbids ALLOW FILTERING

    @property
    def wants_all_replicas(self) -> bool:
        """Whether a scan should read its next page at ALL, which saves reading it again to make the replicas agree."""
        return self._side.replicated and any(self._needed.values()) and time.monotonic() >= self._paused_until

    def all_replicas_failed(self) -> None:
        self._paused_until = time.monotonic() + _PAUSE_SECONDS

    async def recover(self, as_read: BatchAsRead, rows: Ints) -> tuple[Ints, Ints]:
        """Set the hidden expiries of a batch. `rows` are those that have a hidden value or are only a key.

        Returns those of them whose expiries stay unknown, and the other rows whose key outlives their cells by an
        unknown time.
        """
        batch = as_read.batch
        wanted = self._may_outlast(batch)
        wanted[rows] = True
        self._needed[batch.part.static] = bool(wanted.any())
        if not wanted.any():
            return rows, rows
        if not self._side.replicated:
            as_read.agreed[:] = True
        elif not as_read.agreed.all() and self.wants_all_replicas:
            everything = range(len(batch.part.values))
            as_read.agreed[wanted] = await self._scan(as_read, np.flatnonzero(wanted), everything, None) is not None

        if self._expects_recorded:
            await self._look_up_recorded(as_read, rows)
            recorded = np.isin(rows, list(as_read.recorded))
            rows = np.union1d(rows[recorded], await self._without_lasting(as_read, rows[~recorded]))
        else:  # The first look-up makes the coordinator read the whole baseline, so it waits until something expires.
            rows = await self._without_lasting(as_read, rows, by_key=self._recorded_by is not None)
            await self._look_up_recorded(as_read, rows)
        unknown = await self._trace_each(as_read, rows, self._trace_values)
        batch.derive_row_expiries()
        keys = await self._without_ending_keys(as_read, np.flatnonzero(self._may_outlast(batch)))
        return unknown, await self._trace_each(as_read, keys, self._trace_key)

    async def _without_lasting(self, as_read: BatchAsRead, rows: Ints, *, by_key: bool = False) -> Ints:
        """Leave out the rows that one scan, or else `by_key` a read of each, finds whole as of the end of time."""
        batch, keys = as_read.batch, len(as_read.batch.part.keys)
        if (lasting := await self._scan(as_read, rows, as_read.hidden, self._end)) is None:
            return await self._trace_each(as_read, rows, self._lasts) if by_key else rows
        picks = [*range(keys), *(keys + at for at in as_read.hidden)]
        return np.compress(~_among(batch.cells[rows][:, picks].pack().hashes(), lasting), rows)

    async def _lasts(self, as_read: BatchAsRead, row: int, probe: RowProbe) -> bool:
        ours, read_as_of = _hidden_reads(probe, as_read, row)
        agreed = await self._replicas_agree(as_read, row, probe, 0)
        return agreed and await read_as_of(self._end) == ours and await probe.stayed_reconciled()

    async def _look_up_recorded(self, as_read: BatchAsRead, rows: Ints) -> None:
        if not (self._recorded_by and len(rows)):
            return
        counts, seconds = await self._worker.look_up(self._recorded_by, as_read.batch.keys[rows].pack().hashes())
        bounds, on_server = offsets(counts).tolist(), (seconds + self._offset).tolist()
        self._expects_recorded |= bool(on_server)
        for at in np.flatnonzero(counts).tolist():
            as_read.recorded[int(rows[at])] = on_server[bounds[at] : bounds[at + 1]]

    def _may_outlast(self, batch: Batch) -> Bools:
        """Mark the rows whose cells all expire.

        Only there can the key's own expiry be seen, once the cells are gone.
        """
        if batch.part.static or batch.part.table.compact_storage:  # which have no row marker
            return np.zeros(len(batch), bool)
        return (batch.row_expiries < self._end - self._offset - SLACK_SECONDS) & ~batch.key_only

    def _after_cells(self, batch: Batch, rows: Ints) -> Ints:
        """Return, for each row, a second on the server's clock that is 2 to 5 seconds after its last cell expires."""
        return (batch.row_expiries[rows] + self._offset + SLACK_SECONDS) // _SHARED_SECONDS * _SHARED_SECONDS

    async def _without_ending_keys(self, as_read: BatchAsRead, rows: Ints) -> Ints:
        """Leave out the rows whose keys end with their cells, as an earlier read or a scan of neighbours shows."""
        seconds = self._after_cells(as_read.batch, rows)
        unproven = np.array([as_read.gone_at.get(row, NEVER) for row in rows.tolist()]) > seconds
        rows, seconds, keep = rows[unproven], seconds[unproven], np.ones(unproven.sum(), bool)
        distinct, counts = np.unique(seconds, return_counts=True)
        most = _SCANNED_PER_KEY if self._worker.source_rows_per_second == math.inf else _SCANNED_PER_KEY_IF_LIMITED
        for second in distinct[counts >= _FEWEST_ROWS_TO_SCAN].tolist():
            group = rows[seconds == second]
            dense = group[-1] - group[0] < most * len(group)
            if dense and (left := await self._scan(as_read, group, [], second)) is not None:
                keep[seconds == second] = _among(as_read.batch.keys[group].pack().hashes(), left)
        return np.compress(keep, rows)

    async def _scan(
        self, as_read: BatchAsRead, rows: Ints, columns: Sequence[int], second: int | None
    ) -> Hashes | None:
        """Scan from the first of `rows` to the last, and hash the key and these columns of each row.

        The scan is as of `second`, or without that at ALL in the present. Returns None if the rows must be read by key.
        """
        if not as_read.scanned or len(rows) < _FEWEST_ROWS_TO_SCAN or (second and not as_read.agreed[rows].all()):
            return None
        part, span = as_read.batch.part, int(rows[-1] - rows[0]) + 1
        hashes = []
        async with self._worker.reading(span, source=self._side.is_source, what=_WAITING):
            for clause in clauses_between(part, as_read.place(rows[0]), as_read.place(rows[-1])):
                cql, read = select(part, [part.values[at] for at in columns], clause, second)
                try:
                    replica = await self._pool.connection(await owners_of(self._pool, part, as_read.place(rows[0])[1]))
                    pages = await replica.every_page(cql, replace(read, page_size=span + 1))
                except RequestError:
                    if second is None:
                        self.all_replicas_failed()
                    return None
                hashes += [page.cells().pack().hashes() for page in pages]
        return np.concatenate(hashes) if hashes else None

    async def _trace_each(
        self, as_read: BatchAsRead, rows: Ints, trace: Callable[[BatchAsRead, int, RowProbe], Awaitable[bool]]
    ) -> Ints:
        """Trace each row by its key. Returns those whose expiries could not be found."""

        async def trace_one(row: int) -> bool:
            probe = RowProbe(
                self._pool, as_read.batch.part, as_read.place(row), f"read {self._side.label}", self._unfiltered
            )
            try:
                return await trace(as_read, row, probe)
            except ProbeRefusedError:
                return False
            finally:
                self._reads += probe.reads
                as_read.reads[row] += probe.reads
                self._unfiltered |= probe.unfiltered

        found: list[bool] = []
        for first in range(0, len(rows), _AT_ONCE):
            uncharged, self._reads = self._reads, 0
            async with self._worker.reading(uncharged, source=self._side.is_source, what=_WAITING):
                found += await asyncio.gather(*map(trace_one, rows[first : first + _AT_ONCE].tolist()))
        return np.compress(~np.array(found, bool), rows)

    async def _replicas_agree(self, as_read: BatchAsRead, row: int, probe: RowProbe, attempt: int) -> bool:
        """Make the replicas agree on a row.

        A later attempt does so again, since it follows a write or a node's return.
        """
        return not self._side.replicated or (bool(as_read.agreed[row]) and not attempt) or await probe.reconcile()

    async def _trace_values(self, as_read: BatchAsRead, row: int, probe: RowProbe) -> bool:
        """Set the expiries of a row's hidden values, or of its key if it is only a key."""
        batch, key_only = as_read.batch, bool(as_read.batch.key_only[row])
        ours, read_as_of = _hidden_reads(probe, as_read, row)
        start = int(batch.read_at) + self._offset
        readable = {expiry + self._offset for expiry in batch.expiries[row].tolist() if 0 < expiry < NEVER}
        likely = [expiry + step for expiry in readable for step in (-2, 2)]
        likely += [start + batch.part.table.default_ttl + 2] if batch.part.table.default_ttl else []
        # What the source has lost since the batch was read must not become permanent, so a scan takes it for expired.
        # A read by key is part of a sync or a repair, which can delete it later only if it is on record as alive.
        lost = int(batch.read_at) if as_read.scanned else NEVER
        for attempt in range(_MOST_ATTEMPTS):
            if not await self._replicas_agree(as_read, row, probe, attempt):
                return False
            probe.gone_at = NEVER
            whole = await read_as_of(start) if attempt else ours  # the application may have written to it since
            losses = await self._search.losses(read_as_of, start, whole, likely, as_read.recorded.get(row, ()))
            if losses is None or not await probe.stayed_reconciled():
                continue
            if (expiries := element_expiries(ours, whole, losses, self._offset, lost)) is None:
                continue
            as_read.gone_at[row] = probe.gone_at
            if key_only:
                batch.row_expiries[row] = expiries[0][0]
            for column, times in zip([] if key_only else as_read.hidden, expiries, strict=False):
                if len(times):
                    batch.set_element_expiries(row, column, times)
            return True
        return False

    async def _trace_key(self, as_read: BatchAsRead, row: int, probe: RowProbe) -> bool:
        """Set the expiry of a row whose cells all expire to that of its key, if the key outlives them."""
        batch, read_as_of = as_read.batch, _key_reads(probe)
        start = int(self._after_cells(batch, np.array([row]))[0])
        for attempt in range(_MOST_ATTEMPTS):
            agreed = await self._replicas_agree(as_read, row, probe, attempt)
            outlives = await read_as_of(start) == _KEY_IS_THERE
            if not agreed:  # as on an old release the key ends with its cells, unless a replica says otherwise
                return not outlives
            losses: Losses | None = [(start, _KEY_IS_GONE)]
            if outlives:
                await self._look_up_recorded(as_read, np.array([row]))
                losses = await self._search.losses(read_as_of, start, _KEY_IS_THERE, (), as_read.recorded.get(row, ()))
            if losses is not None and await probe.stayed_reconciled():
                expiry = losses[0][0] - self._offset if losses else NEVER
                if expiry > batch.row_expiries[row] + SLACK_SECONDS:
                    batch.row_expiries[row] = expiry
                return True
        return False


def _hidden_reads(probe: RowProbe, as_read: BatchAsRead, row: int) -> tuple[ElementsAt, ReadAsOf]:
    if as_read.batch.key_only[row]:
        return _KEY_IS_THERE, _key_reads(probe)
    return _values_reads(probe, as_read.batch, row, as_read.hidden)


def _among(hashes: Hashes, known: Hashes) -> Bools:
    """Like `np.isin`, which takes ten times as long."""
    known = np.sort(known)
    return np.searchsorted(known, hashes, "right") > np.searchsorted(known, hashes)


def _key_reads(probe: RowProbe) -> ReadAsOf:
    async def read_as_of(second: int, between: tuple[ElementsAt, ElementsAt] | None = None) -> ElementsAt:
        return _KEY_IS_GONE if await probe.read_as_of([], second) is None else _KEY_IS_THERE

    return read_as_of


def _values_reads(probe: RowProbe, batch: Batch, row: int, hidden: list[int]) -> tuple[ElementsAt, ReadAsOf]:
    """Return a row's hidden values, and a function that reads them as of a second, ignoring elements added since."""
    columns, cells = [batch.part.values[at] for at in hidden], batch.values[:, hidden].row(row)
    ours = tuple(_elements(cell, column.type) for cell, column in zip(cells, columns, strict=True))
    known = [set(elements) for elements in ours]
    is_large = sum(map(len, ours)) >= _FEWEST_ELEMENTS_TO_PICK and not batch.part.static

    async def read_as_of(second: int, between: tuple[ElementsAt, ElementsAt] | None = None) -> ElementsAt:
        if is_large and between and (left := await _read_picked(probe, columns, second, *between)):
            return left
        found = await probe.read_as_of(columns, second) or (None,) * len(columns)
        if found == cells:
            return ours
        triples = zip(found, columns, known, strict=True)
        return tuple(tuple(filter(mine.__contains__, _elements(cell, each.type))) for cell, each, mine in triples)

    return ours, read_as_of


async def _read_picked(
    probe: RowProbe, columns: list[Column], second: int, before: ElementsAt, after: ElementsAt
) -> ElementsAt | None:
    """Read only the elements that go between `before` and `after`, or return None if CQL cannot pick them out.

    Reading a whole collection at each step would take bytes that grow with the square of its size.
    """
    at, *others = (at for at, pair in enumerate(zip(before, after, strict=True)) if pair[0] != pair[1])
    type = columns[at].type
    if others or type.name not in ("set", "map") or type.args[0].args:
        return None
    going = list(set(before[at]).difference(after[at]))
    if not 0 < len(going) <= _PICKED_COUNTS[-1]:
        return None
    entries = [_entry(data, len(type.args)) for _, data in going]
    picks = [(columns[at], entry[0]) for entry in entries]
    if not all(key for _, key in picks):
        return None
    count = next(each for each in _PICKED_COUNTS if each >= len(picks))
    found = await probe.read_as_of(picks + picks[:1] * (count - len(picks)), second) or (None,) * count
    gone = {element for element, entry, cell in zip(going, entries, found, strict=False) if cell != entry[-1]}
    left = before[at] if not gone else tuple(filterfalse(gone.__contains__, before[at]))
    return (*before[:at], left, *before[at + 1 :])


def _entry(data: bytes, width: int) -> list[bytes | None]:
    """Split an element of a set or a map into its key and, in a map, its value."""
    reader = BodyReader(data)
    return [reader.value() for _ in range(width)]


def _elements(value: bytes | None, type: CqlType) -> tuple[Element, ...]:
    if value is None:
        return ()
    return tuple(elements_of(value, type)) if type.is_multi_cell else ((0, value),)
