"""Reading rows by their keys."""

import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from migrate.cluster.retry import Patience
from migrate.cql.batch import Batch, Part
from migrate.cql.cells import Cells
from migrate.cql.kernels import Ints
from migrate.load.reader import PageSize, Reader
from migrate.load.selection import known_part, where
from migrate.load.statements import Shapes, Templates
from migrate.state.parquet import key_cells, read_key_list
from migrate.state.units import Cursor, Key, KeyList
from migrate.wire.messages import ErrorCode, Read, RequestError, Rows, parse_rows

_AT_ONCE = 256


@dataclass(frozen=True)
class Found:
    batch: Batch
    places: Ints  # for each of its rows, the position of the key that was asked for
    reached: Ints  # the keys that matched a row, which for statics is any row of the partition
    counts: Counter[str]


@dataclass(frozen=True)
class Chunk:
    """Some entries of a key list, all of them statics or none."""

    entries: pa.Table
    static: bool
    keys: Cells
    cursor: Cursor


class Lookup:
    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._size = PageSize(reader.worker, reader.side)
        self._parts = {part.static: part for part in reader.parts}
        self._shapes = {part.static: self._shapes_for(part) for part in reader.parts}

    def _shapes_for(self, part: Part) -> Shapes:
        select, limit = self._reader.selection.cql, " LIMIT 1" if part.static else ""
        return Shapes(part, lambda mark, _: f"{select} WHERE {Templates(part).key(mark)}{limit}")

    def chunks(self, keys: KeyList, cursor: Cursor | None, *others: "Lookup") -> Iterator[Chunk]:
        """The rest of a key list, in pieces whose rows fit in memory here and in `others`."""
        entries = read_key_list(keys)
        statics = entries["static"].to_numpy()
        at = cursor.token if cursor else 0
        while at < len(entries):
            static = bool(statics[at])
            run = statics[at : at + min(lookup._size.rows for lookup in (self, *others))]
            count = int(np.argmax(run != static)) or len(run)
            some = entries.slice(at, count)
            at += count
            yield Chunk(some, static, key_cells(some["key"], len(self._parts[static].keys)), Cursor(at))

    async def find(self, static: bool, keys: Cells) -> Found:
        reader, part = self._reader, self._parts[static]
        began, read_at = time.monotonic(), time.time()
        whole = keys.present.all(axis=1)
        results = await self._by_key(part, keys, np.flatnonzero(whole))
        for place in np.flatnonzero(~whole).tolist():
            results |= await self._search(part, keys.row(place), place)
        payload = b"".join(results[place] for place in sorted(results))
        cells = Cells.unpack(payload, len(results), reader.selection.width)
        held = np.flatnonzero(reader.selection.holds(part, cells))
        counts: Counter[str] = Counter()
        batch = await reader.batch(part, cells[held], read_at, counts, scanned=False)
        self._size.succeeded(cells if len(cells) else keys, (time.monotonic() - began) * len(cells) / max(len(keys), 1))
        reached = np.array(sorted(results), np.int64)
        return Found(batch, reached[held], reached, counts)

    async def _by_key(self, part: Part, keys: Cells, places: Ints) -> dict[int, bytes | memoryview]:
        reader, side = self._reader, self._reader.side
        patience = Patience(f"read {side.label}", reader.worker.orders.retry_seconds)
        bound = self._shapes[part.static].bind(keys)
        results: dict[int, bytes | memoryview] = {}
        todo = places.tolist()
        while todo:
            some, todo = todo[:_AT_ONCE], todo[_AT_ONCE:]
            async with reader.worker.reading(len(some), source=side.is_source):
                replies = await reader.pool.execute(bound[some], keep_results=True)
                errors: dict[int, RequestError] = {}
                for index, reply in replies.items():
                    if isinstance(reply, RequestError):
                        # A key that the target refuses to look up is one that it cannot hold.
                        if side.is_source or reply.code != ErrorCode.INVALID:
                            errors[some[index]] = reply
                    elif (rows := parse_rows(reply)).count:
                        results[some[index]] = rows.payload
                    elif rows.paging_state is not None:
                        results |= await self._search(part, keys.row(some[index]), some[index])
                if len(errors) < len(some):
                    patience.progressed()
                todo += errors
                if errors and (len(errors) == len(todo) or 2 * len(errors) > len(some)):
                    await patience.wait(next(iter(errors.values())))
        return results

    async def _search(self, part: Part, key: Key, place: int) -> dict[int, bytes | memoryview]:
        """Page through whatever a key matches: one with null parts matches its neighbours too, and they sort later."""
        reader = self._reader
        clause = where(part.keys, known_part(key))
        cql = f"{reader.selection.cql} WHERE {clause.text}"
        rows: Rows
        async for rows in reader.pool.pages(cql, Read(clause.values, page_size=1), f"read {reader.side.label}"):
            if rows.count:
                matches = None not in key or rows.values()[0][: len(key)] == key
                return {place: rows.payload} if matches else {}
        return {}
