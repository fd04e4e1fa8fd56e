"""Reading rows by their keys."""

import math
from collections import Counter
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import pyarrow as pa

from migrate import clock
from migrate.cluster.retry import RetryPolicy
from migrate.cql.batch import Batch, TablePart
from migrate.cql.cells import Cells
from migrate.cql.kernels import Ints
from migrate.keyspaces import limits
from migrate.load.clauses import known_part, where
from migrate.load.read.reader import PageSize, TableReader, read_units_at_once
from migrate.load.read.walk import walk_partition
from migrate.load.statements import RowBinder, Templates
from migrate.state.counts import Counts
from migrate.state.parquet import key_cells, read_key_list
from migrate.state.units import Cursor, Key, KeyList
from migrate.wire.messages import ErrorCode, PageTooLargeError, ReadRequest, RequestError, Rows, lone_rows, parse_rows

_AT_ONCE = 256
_LARGEST_CHUNK_BYTES = 8 * 2**20

_Handled = TypeVar("_Handled")


class _Results:
    """For each key by its position, the row that was found, if any, and when it was read."""

    def __init__(self, count: int) -> None:
        self.payloads = np.full(count, b"", object)
        self.read_at = np.zeros(count)

    def add(self, place: int, read_at: float, rows: Rows) -> None:
        self.payloads[place], self.read_at[place] = bytes(rows.payload), read_at


@dataclass(frozen=True)
class FoundRows:
    """The result of reading some keys."""

    batch: Batch
    places: Ints  # for each row of `batch`, the position of its key among those asked for
    reached: Ints  # the positions of the keys that matched a row; for statics, any row of the partition
    counts: Counts


@dataclass(frozen=True)
class KeyChunk:
    """Consecutive entries of a key list, which are either all statics or all rows."""

    entries: pa.Table
    static: bool
    keys: Cells
    cursor: Cursor


class KeyReader:
    """Reads the rows that have given keys, many at a time.

    With `chunked`, `find` raises PageTooLargeError when the rows take too much memory. Use such a reader only inside a
    handler of `in_chunks`, which then calls the handler again with fewer keys.
    """

    def __init__(self, reader: TableReader, *, chunked: bool = False) -> None:
        self._most_bytes = _LARGEST_CHUNK_BYTES if chunked else math.inf
        self.reader = reader
        self._size = PageSize(reader.worker, reader.side, read_units_at_once(reader.worker, reader.side))
        self._parts = {part.static: part for part in reader.parts}
        self._binders = {part.static: self._binder_for(part) for part in reader.parts}

    @property
    def keys_at_once(self) -> int:
        """How many keys should be read in one call of `find`, judging by the rows so far."""
        return self._size.affordable

    def _binder_for(self, part: TablePart) -> RowBinder:
        select, limit = self.reader.selection.cql, " LIMIT 1" if part.static else ""
        return RowBinder(part, lambda mark, _: f"{select} WHERE {Templates(part).key(mark)}{limit}")

    async def in_chunks(
        self,
        keys: KeyList,
        cursor: Cursor | None,
        handle: Callable[[KeyChunk], Awaitable[_Handled]],
        *others: "KeyReader",
    ) -> AsyncGenerator[_Handled]:
        """Call `handle` on the rest of a key list, in chunks whose rows fit in memory for this reader and `others`."""
        entries = read_key_list(keys)
        statics = entries["static"].to_numpy()
        at = cursor.token if cursor else 0
        while at < len(entries):
            static = bool(statics[at])
            run = statics[at : at + min(each._size.affordable for each in (self, *others))]
            count = int(np.argmax(run != static)) or len(run)
            some = entries.slice(at, count)
            cells = key_cells(some["key"], len(self._parts[static].keys))
            try:
                handled = await handle(KeyChunk(some, static, cells, Cursor(at + count)))
            except PageTooLargeError:
                continue
            at += count
            yield handled

    async def find(self, static: bool, keys: Cells) -> FoundRows:
        """Read the rows, or the statics, that have these keys."""
        reader, part = self.reader, self._parts[static]
        began = clock.now()
        whole = keys.present.all(axis=1)
        results = _Results(len(keys))
        await self._by_key(part, keys, np.flatnonzero(whole), results)
        for place in np.flatnonzero(~whole & keys[:, 0].present).tolist():
            await self._search(part, keys.row(place), place, results)
        reached = np.flatnonzero(results.payloads)
        read_at = results.read_at[reached]
        cells = Cells.unpack(b"".join(results.payloads.tolist()), len(reached), reader.selection.width)
        held = np.flatnonzero(reader.selection.holds(part, cells))
        counts: Counts = Counter()
        batch = await reader.batch(part, cells[held], read_at[held], counts, scanned=False)
        await reader.pay([batch], counts, keys=len(keys))
        self._size.succeeded(cells if len(cells) else keys, (clock.now() - began) * len(cells) / max(len(keys), 1))
        return FoundRows(batch, reached[held], reached, counts)

    async def _by_key(self, part: TablePart, keys: Cells, places: Ints, results: _Results) -> None:
        reader, side = self.reader, self.reader.side
        retries = RetryPolicy(f"read {side.label}", reader.worker.config.retry_seconds)
        bound = self._binders[part.static].bind(keys)
        partition_keys, refused = keys[:, : len(side.table.partition_key)], []
        todo, size, at_once = places, 0, _AT_ONCE
        while len(todo):
            if size > self._most_bytes and len(places) > _AT_ONCE:  # large rows have followed small ones
                found = np.count_nonzero(results.payloads)
                self._size.shrink(min(int(found * self._most_bytes / 2 / size), _AT_ONCE))
                raise PageTooLargeError(size)
            some, todo = todo[:at_once], todo[at_once:]
            async with reader.worker.reading(len(some), source=side.is_source):
                results.read_at[some] = read_at = clock.now()
                replies = await reader.pool.read_by_key(bound[some], side.table.keyspace, partition_keys[some])
                plain = lone_rows(replies, reader.selection.width)
                results.payloads[some[list(plain)]] = np.fromiter(plain.values(), object, len(plain))
                size += sum(map(len, plain.values()))
                errors: dict[int, RequestError] = {}
                for index in replies.keys() - plain.keys() if len(plain) < len(replies) else ():
                    place, reply = int(some[index]), replies[index]
                    if isinstance(reply, RequestError):
                        if part.static and reply.code == ErrorCode.READ_FAILURE and reader.can_split:
                            refused.append(place)
                        elif side.is_source or reply.code != ErrorCode.INVALID or _is_storable(keys[place]):
                            errors[place] = reply
                    elif (rows := parse_rows(reply)).count:
                        results.add(place, read_at, rows)
                        size += len(rows.payload)
                    elif rows.paging_state is not None:
                        await self._search(part, keys.row(place), place, results)
                if len(errors) < len(some):
                    retries.progressed()
                if errors:
                    todo = np.append(todo, list(errors))
                # A lost connection takes every read that is under way, so the same number might never get through.
                failing = 2 * len(errors) > len(some)
                at_once = max(len(some) // 2, 1) if failing else min(2 * at_once, _AT_ONCE)
                if errors and (len(errors) == len(todo) or failing):
                    await retries.wait(next(iter(errors.values())))
        for place in refused:  # statics come with the first live row, which can lie behind too many tombstones
            async with aclosing(walk_partition(reader, keys.row(place), most_rows=1)) as steps:
                if step := await anext(steps, None):
                    results.add(place, step.read.read_at, step.read.rows)

    async def _search(self, part: TablePart, key: Key, place: int, results: _Results) -> None:
        """Read one row by paging. A key with null parts also matches its neighbours, but those sort after it."""
        reader = self.reader
        clause = where(part.keys, known_part(key))
        cql = f"{reader.selection.cql} WHERE {clause.text}"
        async for rows in reader.pool.pages(cql, ReadRequest(clause.values, page_size=1), f"read {reader.side.label}"):
            if rows.count:
                if None not in key or rows.values()[0][: len(key)] == key:
                    results.add(place, clock.now(), rows)
                return


def _is_storable(key: Cells) -> bool:
    """Whether Keyspaces could store this key. If it refuses to look up one that it could not, the row is absent."""
    return bool(key.lengths.min() > 0 and key.lengths.sum() <= limits.CLUSTERING_KEY_BYTES)
