"""Scanning a token range, a page at a time, from wherever an earlier scan stopped."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import islice

import numpy as np

from migrate.cluster.ring import Ring, TokenRange
from migrate.cql.batch import TablePart
from migrate.cql.cells import Cells
from migrate.load.read.page_reads import PageReader
from migrate.load.read.pieces import Piece, rest_of
from migrate.load.read.reader import Page, PageSize, TableReader
from migrate.load.read.walk import Walk
from migrate.state.units import Cursor, Key, Receipt

_FIRST_SUBRANGES, _PAGES_PER_SUBRANGE, _FASTEST_GROWTH = 16, 4, 16
# A range with more owners than this belongs to a small table, where a query for each would cost more than it saves.
_MOST_STRETCHES = 64


class Scanner:
    """Reads token ranges of one table. If it is `resumable`, its cursors are safe to resume from on any cluster."""

    def __init__(self, reader: TableReader, most_rows: int | None = None, *, resumable: bool = False) -> None:
        self._reader = reader
        self._table = reader.side.table
        self._ring = Ring.of(reader.side.cluster_info.partitioner)
        self._size = PageSize(reader.worker, reader.side, most_rows)
        self._pages = PageReader(reader, self._size)
        self._in_subranges = resumable and not reader.side.cluster_info.capabilities.ordered_scans
        self._subrange_tokens = 0  # the width of the next subrange

    async def pages(self, tokens: TokenRange, cursor: Cursor | None = None) -> AsyncGenerator[Page]:
        """Yield the pages of a range, from `cursor` on.

        A page's receipt has the cursor after it, if a scan can resume there. The last page is empty, and its cursor is
        the end of the range. Rows that the cluster cannot read are passed over, and named by a RangeError at the end.
        No page after them has a cursor.
        """
        if self._in_subranges:
            pages = self._subranges(TokenRange(cursor.token if cursor and not cursor.key else tokens.low, tokens.high))
        else:
            pages = self._query(await self._pieces(tokens, cursor), cursor.key if cursor else None)
        async for page in pages:
            yield page
        yield Page([], Receipt(Cursor(tokens.high)))

    async def unit_pages(self, work: TokenRange, cursor: Cursor | None, fraction: float = 1) -> AsyncGenerator[Page]:
        """Yield what is left of the first `fraction` of a unit. The unit is done only at the end of its whole range."""
        end = work.token_at(fraction)
        if not cursor or cursor.token <= end:
            async for page in self.pages(TokenRange(work.low, end), cursor):
                page.receipt.done = page.receipt.cursor == Cursor(work.high)
                yield page

    async def _subranges(self, tokens: TokenRange) -> AsyncGenerator[Page]:
        """Scan a cluster that returns rows in no promised order, where only the end of a query is a safe cursor.

        The range is read as subranges of a few pages, each sized from the one before.
        """
        low = tokens.low
        self._subrange_tokens = self._subrange_tokens or (tokens.high - low) // _FIRST_SUBRANGES + 1
        while low < tokens.high:
            high, rows = min(low + self._subrange_tokens, tokens.high), 0
            async for page in self._query([TokenRange(low, high)], None):
                rows += len(page.cells or ())
                page.receipt.cursor = None
                yield page
            if high < tokens.high:
                growth = min(_PAGES_PER_SUBRANGE * self._size.rows / max(rows, 1), _FASTEST_GROWTH)
                self._subrange_tokens = int((high - low) * growth) + 1
            low = high
            if low < tokens.high:
                yield Page([], Receipt(Cursor(low)))

    async def _query(self, pieces: list[Piece], previous: Key | None) -> AsyncGenerator[Page]:
        reader, walk = self._reader, Walk(self._pages, previous)
        async with aclosing(walk.steps(pieces)) as steps:
            async for step in steps:
                cells, receipt = step.cells, Receipt()
                if step.read.shrunk and step.previous:
                    partition = TablePart(self._table).describe(step.previous[: len(self._table.partition_key)])
                    receipt.notes = [f"pages were made smaller after a failed read at or after partition {partition}"]
                page = await self._page(cells, step.read.read_at, step.previous, receipt, agreed=step.read.agreed)
                await reader.pay(page.batches, receipt.counts)
                if not walk.holes:
                    receipt.cursor = Cursor(self._ring.decode(cells.value(-1, -1)), reader.selection.key(cells, -1))
                yield page

    async def _page(
        self, cells: Cells, read_at: float, previous: Key | None, receipt: Receipt, *, agreed: bool
    ) -> Page:
        reader, size = self._reader, len(self._table.partition_key)
        page = Page([], receipt, cells)
        for part in reader.parts:
            wanted = reader.selection.holds(part, cells)
            if part.static:  # every row repeats them, and the partition's first will do
                partitions = cells[:, :size].pack().hashes()
                wanted[1:] &= partitions[1:] != partitions[:-1]
                wanted[0] &= previous is None or previous[:size] != cells[:, :size].row(0)
            if wanted.any():
                picked = cells if wanted.all() else cells[np.flatnonzero(wanted)]
                times = np.full(len(picked), read_at)
                page.batches.append(
                    await reader.batch(part, picked, times, receipt.counts, scanned=True, agreed=agreed)
                )
        return page

    async def _pieces(self, tokens: TokenRange, cursor: Cursor | None) -> list[Piece]:
        """Return pieces that cover the rest of a range, each of which one node can answer from its own data.

        A cursor is a key, as paging states do not outlive a process.
        """
        low = cursor.token if cursor else tokens.low
        pieces = rest_of(self._table, TokenRange(low - 1, low), low, cursor.key) if cursor and cursor.key else []
        if low >= tokens.high:
            return pieces
        rest, placement = TokenRange(low, tokens.high), await self._reader.pool.placement(self._table.keyspace)
        stretches = [each for each, _ in islice(placement.stretches(rest), _MOST_STRETCHES + 1)] if placement else []
        return [*pieces, *(stretches if 0 < len(stretches) <= _MOST_STRETCHES else [rest])]
