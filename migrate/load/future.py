"""Expiries that TTL() cannot read, found by reading the row as of later times.

They are those of rows that are only a key, and before Cassandra 5.0 of collections and user types. Protocol v5 lets
a read say what time it is. Such reads go to one replica, because read repair could spread what they take for expired.
"""

import asyncio
import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise

import numpy as np

from migrate.cluster.ring import Ring
from migrate.cql.batch import NEVER, Batch
from migrate.cql.cells import Cells
from migrate.cql.elements import Element, elements_of
from migrate.cql.kernels import Ints
from migrate.cql.types import CqlType
from migrate.engines.worker import Worker
from migrate.load.selection import Where, known_part, names, token_of, where
from migrate.load.side import Side
from migrate.state.units import Key
from migrate.wire.frames import Consistency
from migrate.wire.messages import Read, RequestError

_AT_ONCE = 64
_MOST_TRACES = 4
_WORTH_A_SCAN = 16  # rows; for fewer it is cheaper to ask by key
_SLACK_SECONDS = 5  # more than the error in the clock offset
_WAITING = "reading hidden expiries"

Snapshot = tuple[bytes | None, ...] | None  # a row's hidden cells, or None once it has nothing left to lose


class FutureReader:
    def __init__(self, worker: Worker, side: Side) -> None:
        assert side.clock_offset is not None
        self._worker = worker
        self._side = side
        self._offset = round(side.clock_offset)
        self._pool = worker.pool(replace(side.site, protocol=5))
        self._ring = Ring.of(side.site.partitioner)
        self._end = 2**32 - 3 if side.site.release >= (5,) else 2**31 - 2  # the last second that the server counts
        self._reads = 0

    async def recover(self, batch: Batch, rows: Ints, hidden: list[int], tokens: Cells | None) -> Ints:
        """Set the expiries of these rows and value columns. Returns the rows that kept changing meanwhile.
        `tokens` has one for each row of a batch that is in scan order."""
        if tokens is not None and len(rows) >= _WORTH_A_SCAN:
            rows = await self._without_lasting(batch, rows, hidden, tokens)
        found: list[bool] = []
        for first in range(0, len(rows), _AT_ONCE):
            some = rows[first : first + _AT_ONCE].tolist()
            owed, self._reads = self._reads, 0
            async with self._worker.reading(owed, source=self._side.is_source, what=_WAITING):
                found += await asyncio.gather(*(self._trace(batch, row, hidden) for row in some))
        return np.compress(~np.array(found, bool), rows)

    async def _without_lasting(self, batch: Batch, rows: Ints, hidden: list[int], tokens: Cells) -> Ints:
        """One more scan of the same stretch, at the end of time, settles every row that is still whole by then."""
        part = batch.part
        picks = [*range(len(part.keys)), *(len(part.keys) + index for index in hidden)]
        select = f"SELECT {names(part.columns[at] for at in picks)} FROM {part.table.cql_name} WHERE "
        ends = [(known_part(batch.keys.row(row)), tokens.value(row)) for row in (rows[0], rows[-1])]
        lasting = []
        async with self._worker.reading(len(batch), source=self._side.is_source, what=_WAITING):
            for clause in self._stretch(batch, *ends):
                read = Read(clause.values, len(batch), None, Consistency.LOCAL_ONE, self._end)
                try:
                    while True:
                        page = await self._pool.read(select + clause.text, read)
                        lasting.append(page.cells().pack().hashes())
                        if page.paging_state is None:
                            break
                        read = replace(read, paging_state=page.paging_state)
                except RequestError:
                    continue  # what it would have settled is asked by key
        ours = batch.cells[rows][:, picks].pack().hashes()
        return rows[~np.isin(ours, np.concatenate(lasting))] if lasting else rows

    def _stretch(
        self, batch: Batch, first: tuple[Key, bytes | None], last: tuple[Key, bytes | None]
    ) -> Iterator[Where]:
        """Clauses that cover the rows from `first` to `last`, and little of a wide partition beyond them."""
        table = batch.part.table
        size = len(table.partition_key)
        (low, low_token), (high, high_token) = first, last
        token = token_of(table)
        if not table.clustering_key:
            yield Where(f"{token} >= ? AND {token} <= ?", (low_token, high_token))
            return
        shared = next(
            (at for at, (a, b) in enumerate(zip(low, high, strict=False)) if a != b), min(len(low), len(high))
        )
        at = max(shared, size)
        if at >= min(len(low), len(high)):
            return
        after, before = ("<=", ">=") if table.primary_key[at].descending else (">=", "<=")
        if shared >= size:
            yield where(table.primary_key, low[:at], (after, low[at]), (before, high[at]))
        else:
            yield where(table.primary_key, low[:at], (after, low[at]))
            yield Where(f"{token} > ? AND {token} < ?", (low_token, high_token))
            yield where(table.primary_key, high[:at], (before, high[at]))

    async def _trace(self, batch: Batch, row: int, hidden: list[int]) -> bool:
        """Bisect for each second at which the row loses something. False if the answers never add up."""
        part, key_only = batch.part, bool(batch.key_only[row])
        columns = [part.values[index] for index in hidden]
        clause = where(part.keys, known_part(batch.keys.row(row)))
        cql = f"SELECT {names([*columns, part.keys[0]])} FROM {part.table.cql_name} WHERE {clause.text} LIMIT 1"

        async def look(second: int) -> Snapshot:
            self._reads += 1
            read = Read(clause.values, consistency=Consistency.LOCAL_ONE, as_of=second)
            pages = [page async for page in self._pool.pages(cql, read, f"read {self._side.label}")]
            found = [values[:-1] for page in pages for values in page.values()]
            return found[0] if found and (key_only or any(value is not None for value in found[0])) else None

        start = int(batch.read_at) + self._offset
        readable = {expiry + self._offset for expiry in batch.expiries[row].tolist() if 0 < expiry < NEVER}
        hints = [expiry + step for expiry in readable for step in (-2, 2)] + [start + part.table.default_ttl + 2]
        whole: Snapshot = batch.values[:, hidden].row(row)
        for attempt in range(_MOST_TRACES):
            if attempt and (whole := await look(start)) is None:  # the application may have written to it since
                continue
            assert whole is not None
            seen: dict[int, Snapshot] = {start: whole, self._end: await look(self._end)}
            if seen[self._end] == whole:
                return True
            while gaps := [(a, b) for a, b in pairwise(sorted(seen)) if b - a > 1 and seen[a] != seen[b]]:
                for low, high in gaps:
                    second = next((hint for hint in hints if low < hint < high), _between(start, low, high))
                    seen[second] = await look(second)
            losses = [(b, seen[b]) for a, b in pairwise(sorted(seen)) if seen[a] != seen[b]]
            # A write, a delete or a replica that lacks the row would look like an expiry, so read each loss again.
            steady = _contains(await look(start - _SLACK_SECONDS), whole, [column.type for column in columns])
            if steady and all([await look(second) == left for second, left in losses]):
                losses = [(second - self._offset, left) for second, left in losses]
                if _record(batch, row, hidden, whole, losses):
                    return True
        return False


def _between(start: int, low: int, high: int) -> int:
    """Most TTLs are far shorter than the time left to count, so find the order of magnitude first."""
    near, far = low - start + 1, high - start
    return start + math.isqrt(near * far) if far > 4 * near else (low + high) // 2


def _record(batch: Batch, row: int, hidden: list[int], whole: Key, losses: list[tuple[int, Snapshot]]) -> bool:
    """`whole` is the row that was traced, which may be a later one than the batch's."""
    if batch.key_only[row]:
        batch.row_expiries[row] = losses[0][0]
        return losses[0][1] is None
    for place, column in enumerate(hidden):
        type = batch.part.values[column].type
        elements, ours = _elements(whole[place], type), _elements(batch.values.value(row, column), type)
        expiries = np.full(len(elements), NEVER)
        alive = list(range(len(elements)))
        for second, snapshot in losses:
            kept = _match(_elements(snapshot[place] if snapshot else None, type), [elements[at] for at in alive])
            if kept is None:
                return False
            survivors = [alive[at] for at in kept]
            expiries[np.setdiff1d(np.array(alive, np.int64), np.array(survivors, np.int64))] = second
            alive = survivors
        if ours != elements:  # what the application has removed since is for it, or for sync, to remove
            found = dict(zip(elements, expiries.tolist(), strict=True))
            expiries = np.array([found.get(element, NEVER) for element in ours])
        if ours:
            batch.set_element_expiries(row, column, expiries)
    return True


def _elements(value: bytes | None, type: CqlType) -> list[Element]:
    if value is None:
        return []
    return elements_of(value, type) if type.is_multi_cell else [(0, value)]


def _contains(larger: Snapshot, smaller: Snapshot, types: list[CqlType]) -> bool:
    if larger is None or smaller is None:
        return False
    triples = zip(smaller, larger, types, strict=True)
    return all(_match(_elements(few, type), _elements(many, type)) is not None for few, many, type in triples)


def _match(few: list[Element], many: list[Element]) -> list[int] | None:
    """Where each of `few` stands in `many`, in order, or None. Which of two equal list elements went cannot be told,
    and makes no difference to what a reader sees."""
    places = iter(enumerate(many))
    found = [next((at for at, other in places if other == element), -1) for element in few]
    return None if -1 in found else found
