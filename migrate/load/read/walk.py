"""Reads pieces of a table in order, and cuts up any piece that the cluster cannot answer.

Cassandra gives up on a read that passes too many tombstones or takes too long, however small the page. Smaller pieces
each pass fewer. What fails and cannot be cut is left out and named, and the walk goes on after it.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import dataclass, replace

from migrate.cluster.placement import Owners
from migrate.cluster.retry import InvalidRequestError, RangeError, UnreadableRowsError
from migrate.cluster.ring import Ring, TokenRange
from migrate.cluster.tokens import stored_key, tokens_of
from migrate.cql.batch import TablePart
from migrate.cql.cells import Cells
from migrate.load.clauses import names, token_of
from migrate.load.read.page_reads import PageRead, PageReader, PieceError
from migrate.load.read.pieces import LoneStatics, Piece, SharedToken, Slice, condition, describe, parts_of, rest_of
from migrate.load.read.reader import PageSize, TableReader
from migrate.state.units import Key
from migrate.wire.messages import ReadRequest

# If a range is cut this often without one answer, the fault is not in its rows: that would take billions of tombstones.
_MOST_FRUITLESS_CUTS = 3
# After this many holes with no answer between them, the rest of their token is given up, and at one more the walk.
_HOLES_IN_A_ROW = 2
_MOST_HOLES, _HOLES_SHOWN = 100, 5
_CUTS_BEFORE_DOUBT = 64
_PER_PARTITION_LIMIT_RELEASE = (3, 6)
_REMEDY = (
    "The server's log has the cause. If it is tombstones, raise tombstone_failure_threshold on the nodes until the "
    "migration is over, or compact the table once they are older than its gc_grace_seconds. Then run the same command."
)


@dataclass(frozen=True)
class Step:
    """The rows of one page, none of which has been seen before. Its last column is the token."""

    cells: Cells
    read: PageRead
    previous: Key | None  # the key of the row before them


def walk_partition(reader: TableReader, key: Key, most_rows: int | None = None) -> AsyncGenerator[Step]:
    """Read one partition from its start, in pages of at most `most_rows`."""
    pages = PageReader(reader, PageSize(reader.worker, reader.side, most_rows))
    return Walk(pages).steps([Slice(_token(reader, key), key)])


def walk_keys(reader: TableReader, equal: Key, bounds: Iterable[tuple[str, bytes]]) -> AsyncGenerator[Step]:
    """Read the primary keys that begin with `equal`, and whose next column is within the bounds, such as (">",
    value)."""
    table, size = reader.side.table, len(reader.side.table.partition_key)
    piece = Slice(_token(reader, equal[:size]), equal[:size], equal[size:])
    first: list[Piece] = []
    for operator, value in bounds:
        if operator.startswith("<") != table.primary_key[len(equal)].descending:
            piece = replace(piece, until=value, includes_until=operator.endswith("="))
        else:
            first += [Slice(piece.token, piece.partition, (*piece.prefix, value))] * operator.endswith("=")
            piece = replace(piece, after=value)
    return Walk(PageReader(reader, PageSize(reader.worker, reader.side)), keys_only=True).steps([*first, piece])


def _token(reader: TableReader, partition_key: Key) -> int:
    ring = Ring.of(reader.side.cluster_info.partitioner)
    return int(tokens_of(Cells.of_rows([partition_key], len(partition_key)), ring)[0])


class Walk:
    """One pass over some pieces. `previous` is the key of the last row that is already done, if there is one."""

    def __init__(self, pages: PageReader, previous: Key | None = None, *, keys_only: bool = False) -> None:
        self.holes: list[str] = []  # what has been left out so far
        self._pages, self._reader, self._previous = pages, pages.reader, previous
        self._table = pages.reader.side.table
        self._keys_only = keys_only
        keys = f"SELECT {names(self._table.primary_key)}, {token_of(self._table)} FROM {self._table.cql_name}"
        self._select = keys if keys_only else pages.reader.selection.cql
        self._key_size = len(self._table.partition_key)
        self._ring = Ring.of(pages.reader.side.cluster_info.partitioner)
        self._why = ""  # the server's words for the last failure
        self._cuts = self._fruitless_cuts = self._holes_in_a_row = 0

    async def steps(self, pieces: Iterable[Piece]) -> AsyncGenerator[Step]:
        """Yield every row that can be read. If any cannot, this ends with a RangeError that names them."""
        todo, was_cut = deque(pieces), False
        while todo:
            piece, before = todo.popleft(), self._previous
            if isinstance(piece, SharedToken):
                todo.extendleft(reversed(await self._partitions(piece)))
            elif isinstance(piece, LoneStatics):
                if not self._keys_only and (not before or before[: self._key_size] != piece.partition):
                    self.holes.append(describe(self._table, piece))
            else:
                token = None
                try:
                    async with aclosing(self._query(piece, timid=was_cut)) as steps:
                        async for step in steps:
                            token = self._ring.decode(step.cells.value(-1, -1))
                            yield step
                except PieceError as error:
                    self._why, was_cut = str(error), True
                    if token is not None and self._previous:
                        todo.extendleft(reversed(rest_of(self._table, piece, token, self._previous)))
                    else:
                        self._cut(piece, todo)
        if self.holes:
            raise UnreadableRowsError(self._report("The rest of the range has been read."))

    async def _query(self, piece: TokenRange | Slice, *, timid: bool) -> AsyncGenerator[Step]:
        """Page through a piece. If `timid`, the first page is one row, so that a failure at once calls for a cut."""
        selection, size = self._reader.selection, self._pages.size
        clause = condition(self._table, self._ring, piece)
        read = ReadRequest(clause.values, page_size=1) if timid else ReadRequest(clause.values)
        place = piece
        while True:
            began, previous = time.monotonic(), self._previous
            page = await self._read(f"{self._select} WHERE {clause.text}", read, place)
            cells = whole = page.rows.cells()
            if len(cells) and selection.key(cells, 0) == previous:
                cells = cells[1:]
            if len(cells):
                self._previous = selection.key(cells, -1)
                yield Step(cells, page, previous)
                size.succeeded(whole, time.monotonic() - began)
                if isinstance(piece, TokenRange):
                    place = TokenRange(max(self._ring.decode(cells.value(-1, -1)) - 1, piece.low), piece.high)
            if page.rows.paging_state is None:
                return
            read = ReadRequest(clause.values, paging_state=page.rows.paging_state)

    async def _read(self, cql: str, read: ReadRequest, piece: TokenRange | Slice) -> PageRead:
        partition = self._previous and TablePart(self._table).describe(self._previous[: self._key_size])
        near = f" after partition {partition}" if partition else ""
        page = await self._pages.read(cql, read, await self._owners(piece), near, lambda: bool(self._parts(piece)))
        self._fruitless_cuts = self._holes_in_a_row = 0
        return page

    async def _owners(self, piece: TokenRange | Slice) -> Owners | None:
        if (placement := await self._reader.pool.placement(self._table.keyspace)) is None:
            return None
        return (
            next(placement.stretches(piece))[1] if isinstance(piece, TokenRange) else placement.owners_of(piece.token)
        )

    def _parts(self, piece: TokenRange | Slice) -> list[Piece]:
        hopeless = isinstance(piece, TokenRange) and self._fruitless_cuts >= _MOST_FRUITLESS_CUTS
        return [] if hopeless else parts_of(self._table, piece)

    def _cut(self, piece: TokenRange | Slice, todo: deque[Piece]) -> None:
        """Put the parts of a piece that has failed at the front of `todo`. If it has none, it is a hole."""
        if parts := self._parts(piece):
            self._cuts += 1
            self._fruitless_cuts += 1
            if self._cuts == _CUTS_BEFORE_DOUBT:
                self._pages.doubt_failures(1)
            todo.extendleft(reversed(parts))
            return
        self.holes.append(describe(self._table, piece))
        self._holes_in_a_row += 1
        if self._holes_in_a_row > _HOLES_IN_A_ROW or len(self.holes) >= _MOST_HOLES:
            raise RangeError(self._report("What follows in the range has not been tried."))
        if self._holes_in_a_row == _HOLES_IN_A_ROW and isinstance(piece, Slice):
            self.holes.append(f"the rest of {describe(self._table, Slice(piece.token, piece.partition))}")
            while todo and isinstance(todo[0], Slice) and todo[0].token == piece.token:
                todo.popleft()
            self._holes_in_a_row = 0

    async def _partitions(self, shared: SharedToken) -> list[Piece]:
        """Return pieces for the partitions of one token, in the order in which a scan would meet them."""
        whole = Slice(shared.token, None)
        try:
            keys = await self._keys(whole)
            found: dict[Key, list[Piece]] = {key: [Slice(shared.token, key)] for key in keys}
        except PieceError as error:  # even this looks for a live row, past all the tombstones before it
            self._why = str(error)
            found = await self._live_slices(whole, shared.after)
        later = (key for key in found if shared.after is None or stored_key(key) > stored_key(shared.after))
        return [piece for key in sorted(later, key=stored_key) for piece in found[key]]

    async def _live_slices(self, whole: Slice, known: Key | None) -> dict[Key, list[Piece]]:
        """Search one token slice by slice, and return for each partition key the slices in which it has rows."""
        found: dict[Key, list[Piece]] = {}
        todo: deque[Piece] = deque()
        self._cut(whole, todo)
        while todo:
            piece = todo.popleft()
            if isinstance(piece, LoneStatics):
                if not found and known is None:
                    self.holes.append(describe(self._table, piece))
                for key, pieces in found.items():
                    pieces.append(replace(piece, partition=key))
                continue
            assert isinstance(piece, Slice)
            try:
                for key in await self._keys(piece):
                    found.setdefault(key, []).append(replace(piece, partition=key))
            except PieceError as error:
                self._why = str(error)
                self._cut(piece, todo)
            except InvalidRequestError as error:  # a guardrail forbids ALLOW FILTERING
                self._why = f"{self._why}. A search for its key was refused: {error.reason}"
                self.holes.append(describe(self._table, whole))
                return {}
        return found

    async def _keys(self, piece: Slice) -> set[Key]:
        """Return the keys of the partitions that have something live in the piece."""
        table, clause = self._table, condition(self._table, self._ring, piece)
        select = f"{names(table.partition_key)} FROM {table.cql_name} WHERE {clause.text}"
        limit = (
            " PER PARTITION LIMIT 1" if self._reader.side.cluster_info.release >= _PER_PARTITION_LIMIT_RELEASE else ""
        )
        # Despite ALLOW FILTERING, the server goes straight to the slice, and passes no tombstone outside it.
        cql = f"SELECT DISTINCT {select}" if piece.is_whole else f"SELECT {select}{limit} ALLOW FILTERING"
        read = ReadRequest(clause.values, page_size=1)
        keys: set[Key] = set()
        while True:
            rows = (await self._read(cql, read, piece)).rows
            keys.update(rows.values())
            if rows.paging_state is None:
                return keys
            read = ReadRequest(clause.values, paging_state=rows.paging_state)

    def _report(self, rest: str) -> str:
        more = f"; and {len(self.holes) - _HOLES_SHOWN:,} more" if len(self.holes) > _HOLES_SHOWN else ""
        listed = "; ".join(self.holes[:_HOLES_SHOWN])
        return f"In {self._reader.side.label}, cannot read {listed}{more}: {self._why}. {rest} {_REMEDY}"
