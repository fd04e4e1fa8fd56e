"""Recovering hidden expiries, which `TTL()` cannot read, by reading rows as of future times.

The expiry of a row's key (its row marker) is always hidden. Before Cassandra 5.0, so are those of collections and user
types. A bisection over time finds the second at which each disappears. The module `future_reads` explains how such
reads are kept safe, and how the replicas are made to agree first.
"""

import asyncio
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from migrate.cql.batch import NEVER, Batch
from migrate.cql.cells import Cells, Element, elements_of
from migrate.cql.kernels import Bools, Hashes, Ints
from migrate.cql.types import CqlType
from migrate.engines.api import Worker
from migrate.load.read.future_reads import ProbeRefusedError, RowPosition, RowProbe, clauses_between, owners_of, select
from migrate.load.side import TableSide
from migrate.wire.messages import RequestError

_AT_ONCE = 64
_MOST_ATTEMPTS = 4
_FEWEST_ROWS_TO_SCAN = 16  # fewer rows are cheaper to read by key
_SCANNED_PER_KEY = 4  # the most rows that a scan for keys may read for each row that it is about
_SLACK_SECONDS = 5  # more than the error in an expiry. A key that outlives its cells by no more ends with them.
_SHARED_SECONDS = 4  # rows whose cells expire this close together are read as of the same second
_REMEMBERED_LOSSES = 32
_PAUSE_SECONDS = 30  # no scan reads at ALL for this long after such a read has failed
_WAITING = "reading hidden expiries"

ElementsAt = tuple[tuple[Element, ...], ...]  # for each value that is traced, the elements that it has at one second
Losses = list[tuple[int, ElementsAt]]  # each second at which a row loses something, with what is left
ReadAsOf = Callable[[int], Awaitable[ElementsAt]]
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

    def place(self, row: int) -> RowPosition:
        return self.batch.keys.row(row), self.tokens.value(row)


class TtlRecovery:
    """Finds the hidden expiries of the batches that are read from one table."""

    def __init__(self, worker: Worker, side: TableSide) -> None:
        assert side.clock_offset is not None
        self._worker = worker
        self._side = side
        self._offset = round(side.clock_offset)
        self._pool = worker.pool(replace(side.cluster_info, protocol=5))
        self._end = (
            2**32 - 3 if side.cluster_info.release >= (5,) else 2**31 - 2
        )  # the last second that the server counts
        self._reads = 0  # reads by key that have not yet been counted against `source_limits`
        self._recent_losses: deque[int] = deque(maxlen=_REMEMBERED_LOSSES)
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

        # One more scan, as of the end of time, settles every row that is still whole by then.
        if (lasting := await self._scan(as_read, rows, as_read.hidden, self._end)) is not None:
            picks = [*range(len(batch.part.keys)), *(len(batch.part.keys) + at for at in as_read.hidden)]
            rows = rows[~np.isin(batch.cells[rows][:, picks].pack().hashes(), lasting)]
        unknown = await self._trace_each(as_read, rows, self._trace_values)
        batch.derive_row_expiries()
        keys = await self._without_ending_keys(as_read, np.flatnonzero(self._may_outlast(batch)))
        return unknown, await self._trace_each(as_read, keys, self._trace_key)

    def _may_outlast(self, batch: Batch) -> Bools:
        """Mark the rows whose cells all expire.

        Only there can the key's own expiry be seen, once the cells are gone.
        """
        if batch.part.static or batch.part.table.compact_storage:  # which have no row marker
            return np.zeros(len(batch), bool)
        return (batch.row_expiries < self._end - self._offset - _SLACK_SECONDS) & ~batch.key_only

    def _after_cells(self, batch: Batch, rows: Ints) -> Ints:
        """Return, for each row, a second on the server's clock that is 2 to 5 seconds after its last cell expires."""
        return (batch.row_expiries[rows] + self._offset + _SLACK_SECONDS) // _SHARED_SECONDS * _SHARED_SECONDS

    async def _without_ending_keys(self, as_read: BatchAsRead, rows: Ints) -> Ints:
        """Leave out the rows whose keys end with their cells, where one scan can show that for many neighbours."""
        seconds, keep = self._after_cells(as_read.batch, rows), np.ones(len(rows), bool)
        distinct, counts = np.unique(seconds, return_counts=True)
        for second in distinct[counts >= _FEWEST_ROWS_TO_SCAN].tolist():
            group = rows[seconds == second]
            dense = group[-1] - group[0] < _SCANNED_PER_KEY * len(group)
            if dense and (left := await self._scan(as_read, group, [], second)) is not None:
                keep[seconds == second] = np.isin(as_read.batch.keys[group].pack().hashes(), left)
        return rows[keep]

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
        if key_only:
            ours, read_as_of = _KEY_IS_THERE, _key_reads(probe)
        else:
            ours, read_as_of = _values_reads(probe, batch, row, as_read.hidden)
        start = int(batch.read_at) + self._offset
        readable = {expiry + self._offset for expiry in batch.expiries[row].tolist() if 0 < expiry < NEVER}
        hints = [expiry + step for expiry in readable for step in (-2, 2)]
        hints += [start + batch.part.table.default_ttl + 2] if batch.part.table.default_ttl else []
        # What the source has lost since the batch was read must not become permanent, so a scan takes it for expired.
        # A read by key is part of a sync or a repair, which can delete it later only if it is on record as alive.
        lost = int(batch.read_at) if as_read.scanned else NEVER
        for attempt in range(_MOST_ATTEMPTS):
            if not await self._replicas_agree(as_read, row, probe, attempt):
                return False
            whole = await read_as_of(start) if attempt else ours  # the application may have written to it since
            losses = await self._losses(read_as_of, start, whole, hints)
            if losses is None or not await probe.stayed_reconciled():
                continue
            if (expiries := _expiries(ours, whole, losses, self._offset, lost)) is None:
                continue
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
            losses = await self._losses(read_as_of, start, _KEY_IS_THERE, []) if outlives else [(start, _KEY_IS_GONE)]
            if losses is not None and await probe.stayed_reconciled():
                expiry = losses[0][0] - self._offset if losses else NEVER
                if expiry > batch.row_expiries[row] + _SLACK_SECONDS:
                    batch.row_expiries[row] = expiry
                return True
        return False

    async def _losses(self, read_as_of: ReadAsOf, start: int, whole: ElementsAt, hints: list[int]) -> Losses | None:
        """Bisect for each second after `start` at which part of `whole` expires.

        Returns None if the row is changing.
        """
        seen = {start: whole, self._end: await read_as_of(self._end)}
        if seen[self._end] == whole:
            return []
        while gaps := [(a, b) for a, b in pairwise(sorted(seen)) if b - a > 1 and seen[a] != seen[b]]:
            for low, high in gaps:
                second = next((hint for hint in hints if low < hint < high), None) or self._next_second(
                    start, low, high
                )
                seen[second] = await read_as_of(second)
        losses = [(b, seen[b]) for a, b in pairwise(sorted(seen)) if seen[a] != seen[b]]
        # A write or a delete would look like an expiry, so read the start and each loss again.
        before = await read_as_of(start - _SLACK_SECONDS)
        if any(_match(few, many) is None for few, many in zip(whole, before, strict=True)):
            return None
        if not all([await read_as_of(second) == left for second, left in losses]):
            return None
        self._recent_losses.extend(second for second, _ in losses)
        return losses

    def _next_second(self, start: int, low: int, high: int) -> int:
        """Choose the next second to try between `low` and `high`.

        A table's rows tend to expire near each other, so recent results come first. Failing those, the order of
        magnitude is found first, because most TTLs are far shorter than the time that is left to search.
        """
        known = {second for loss in self._recent_losses for second in (loss - 1, loss) if low < second < high}
        if known:
            return sorted(known)[len(known) // 2]
        near, far = low - start + 1, high - start
        return start + math.isqrt(near * far) if far > 4 * near else (low + high) // 2


def _key_reads(probe: RowProbe) -> ReadAsOf:
    async def read_as_of(second: int) -> ElementsAt:
        return _KEY_IS_GONE if await probe.read_as_of([], second) is None else _KEY_IS_THERE

    return read_as_of


def _values_reads(probe: RowProbe, batch: Batch, row: int, hidden: list[int]) -> tuple[ElementsAt, ReadAsOf]:
    """Return a row's hidden values, and a function that reads them as of a second, ignoring elements added since."""
    columns, cells = [batch.part.values[at] for at in hidden], batch.values[:, hidden].row(row)
    ours = tuple(_elements(cell, column.type) for cell, column in zip(cells, columns, strict=True))
    known = [set(elements) for elements in ours]

    async def read_as_of(second: int) -> ElementsAt:
        found = await probe.read_as_of(columns, second) or (None,) * len(columns)
        if found == cells:
            return ours
        triples = zip(found, columns, known, strict=True)
        return tuple(tuple(filter(mine.__contains__, _elements(cell, each.type))) for cell, each, mine in triples)

    return ours, read_as_of


def _expiries(ours: ElementsAt, whole: ElementsAt, losses: Losses, offset: int, lost: int) -> list[Ints] | None:
    """The expiry of each element of each value in `ours`, or None if the losses do not add up.

    `whole` is the row that was traced, which may be a later one. An element that it lacks expires at `lost`.
    """
    found = []
    for place, elements in enumerate(whole):
        expiries = np.full(len(elements), NEVER)
        alive = np.arange(len(elements))
        for second, snapshot in losses:
            kept = _match(snapshot[place], [elements[at] for at in alive])
            if kept is None:
                return None
            expiries[np.delete(alive, kept)] = second - offset
            alive = alive[kept]
        if ours[place] != elements:
            by_element = dict(zip(elements, expiries.tolist(), strict=True))
            expiries = np.array([by_element.get(element, lost) for element in ours[place]], np.int64)
        found.append(expiries)
    return found


def _elements(value: bytes | None, type: CqlType) -> tuple[Element, ...]:
    if value is None:
        return ()
    return tuple(elements_of(value, type)) if type.is_multi_cell else ((0, value),)


def _match(few: Sequence[Element], many: Sequence[Element]) -> list[int] | None:
    """Where each of `few` stands in `many`, in order, or None.

    Which of two equal list elements went cannot be told, and makes no difference to what a reader sees.
    """
    places = iter(enumerate(many))
    found = [next((at for at, other in places if other == element), -1) for element in few]
    return None if -1 in found else found
