"""Scans only the primary keys in part of the token ring, to count rows and partitions and to pick rows to measure.

The number of partitions in a part of the ring varies by chance, and 10,000 rows may be only ten partitions. For a good
estimate we therefore count many more rows than we measure, and also list partitions without their rows.
"""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from migrate.assess.sampling.inference import PartitionSample
from migrate.assess.sampling.partitions import (
    PartitionStats,
    PartitionTracker,
    TimedSelection,
    first_rows,
    partition_ids,
)
from migrate.cluster.retry import UnreadableRowsError
from migrate.cluster.ring import Ring, TokenRange
from migrate.cql.cells import Cells
from migrate.cql.kernels import Hashes, Ints
from migrate.cql.schema import Column, Table
from migrate.engines.api import Worker
from migrate.load.read.reader import Page, TableReader
from migrate.load.read.scanner import Scanner
from migrate.load.side import TableSide
from migrate.state.parquet import binary_column, key_cells

# How many rows are counted, and how many partitions listed, for each row to be measured. For a sample of 10,000 rows
# this gives the number of partitions a standard error of 0.5%.
_ROWS_COUNTED, _PARTITIONS_LISTED = 10, 4
_MAX_PARTITION_FACTOR = 25  # Counting stops in a partition that has this many times the rows to be measured.
_RANGES, _ROUNDS = 16, 5
_FEWEST_PAGE_ROWS = 50


@dataclass(frozen=True)
class KeyScan:
    """The result of scanning keys: the counts, and the keys that were picked to be measured."""

    draw: PartitionSample
    ids: Hashes  # the key hash of each partition in `draw.widths`, in ascending order
    share: float  # the fraction of the ring in which rows were counted
    picked: Cells  # primary keys, those of one partition together
    notable: list[PartitionStats]


async def holds_more_than(worker: Worker, side: TableSide, ring: TokenRange, rows: int) -> bool:
    """Whether the table has more than `rows` rows. This takes a few pages, and saves a small table from `scan_keys`."""
    left = rows
    async with aclosing(Scanner(_key_reader(worker, side, side.table.primary_key), rows + 1).pages(ring)) as pages:
        async for page in pages:
            left -= len(page.cells or ())
            if left < 0:
                return True
    return False


async def scan_keys(worker: Worker, side: TableSide, ring: TokenRange, rows: int) -> KeyScan:
    """Count keys at the start of several token ranges, and pick `rows` of them at random."""
    table, ranges = side.table, ring.split(_RANGES)
    picker = _KeyPicker(table, rows)
    budget = rows * (_ROWS_COUNTED if table.clustering_key else _PARTITIONS_LISTED)
    counted = await _count(
        _key_reader(worker, side, table.primary_key), ranges, budget, rows * _MAX_PARTITION_FACTOR, picker.offer
    )
    ids, widths = _widths(counted)
    rest = [scan.rest for scan in counted if scan.rest]
    share, found = _share(ring, rest), len(ids)

    wanted = rows * _PARTITIONS_LISTED - found
    if rest and wanted > 0 and side.cluster_info.capabilities.ordered_scans:
        reader = _key_reader(worker, side, table.partition_key)
        more = await _count(reader, rest, wanted, rows * _MAX_PARTITION_FACTOR, lambda *_: None)
        found += sum(scan.tracker.count for scan in more)
        rest = [scan.rest for scan in more if scan.rest]

    notable = [each for scan in counted for each in scan.tracker.notable()]
    draw = PartitionSample(widths, found, _share(ring, rest), bounded=not any(scan.gave_up for scan in counted))
    return KeyScan(draw, ids, share, picker.picked(), notable)


def _key_reader(worker: Worker, side: TableSide, columns: tuple[Column, ...]) -> TableReader:
    keys = replace(side.without_ttl_recovery(), table=replace(side.table, columns=columns))
    if columns == side.table.primary_key:
        return TableReader(worker, keys, TimedSelection(keys, side.table))
    selection = TimedSelection(keys, keys.table)
    selection.cql = selection.cql.replace("SELECT", "SELECT DISTINCT", 1)
    return TableReader(worker, keys, selection)


def _share(ring: TokenRange, unread: Sequence[TokenRange]) -> float:
    size = ring.high - ring.low
    return (size - sum(each.high - each.low for each in unread)) / size


def _widths(range_scans: Sequence["_RangeScan"]) -> tuple[Hashes, Ints]:
    runs = [(np.zeros(0, np.uint64), np.zeros(0, np.int64)), *(run for each in range_scans for run in each.runs)]
    ids, places = np.unique(np.concatenate([ids for ids, _ in runs]), return_inverse=True)
    return ids, np.bincount(places, np.concatenate([widths for _, widths in runs])).astype(np.int64)


async def _count(
    reader: TableReader, ranges: Sequence[TokenRange], budget: int, widest: int, offer: Callable[[Cells, Hashes], None]
) -> list["_RangeScan"]:
    """Scan all ranges together until `budget` rows are read, and then finish the partition that each scan is in."""
    scanner = Scanner(reader, max(budget // (_ROUNDS * len(ranges)), _FEWEST_PAGE_ROWS))
    async with AsyncExitStack() as scans:
        range_scans = [
            _RangeScan(reader, tokens, await scans.enter_async_context(aclosing(scanner.pages(tokens))), offer)
            for tokens in ranges
        ]
        while (unfinished := [each for each in range_scans if each.rest]) and sum(
            each.rows for each in range_scans
        ) < budget:
            await _gather_all([each.advance() for each in unfinished])
        if reader.side.table.clustering_key:
            await _gather_all([each.finish_partition(widest) for each in unfinished])
    return range_scans


async def _gather_all(reads: Sequence[Awaitable[None]]) -> None:
    """Await all reads before raising the first error, because a scan cannot be closed while it is reading."""
    for result in await asyncio.gather(*reads, return_exceptions=True):
        if result:
            raise result


class _RangeScan:
    """Counts the rows and partitions from the start of one token range. `rest` is the part not read yet."""

    def __init__(
        self,
        reader: TableReader,
        tokens: TokenRange,
        pages: AsyncGenerator[Page],
        offer: Callable[[Cells, Hashes], None],
    ) -> None:
        assert isinstance(reader.selection, TimedSelection)
        self.rest: TokenRange | None = tokens
        self.rows = 0
        self.runs: list[tuple[Hashes, Ints]] = []  # the partitions of each page, and their rows in it
        self.tracker = PartitionTracker(reader.side.table)
        self.gave_up = False
        self._table = reader.side.table
        self._selection = reader.selection
        self._pages = pages
        self._offer = offer

    async def advance(self) -> None:
        if cells := await self._next():
            self._add(cells, partition_ids(self._table, cells))

    async def finish_partition(self, widest: int) -> None:
        partition = self.tracker.current
        assert partition
        while cells := await self._next():
            ids = partition_ids(self._table, cells)
            if ours := int(np.count_nonzero(ids == np.uint64(partition.id))):
                self._add(cells[:ours], ids[:ours])
            if ours < len(cells):
                return
            if partition.rows > widest:
                self.gave_up, partition.whole = True, False
                return

    async def _next(self) -> Cells | None:
        try:
            cells = (await anext(self._pages)).cells
        except UnreadableRowsError:  # which comes at the end of the range; an estimate can do without those few
            cells = None
        if cells is None:
            self.rest = None
        return cells

    def _add(self, cells: Cells, ids: Hashes) -> None:
        assert self.rest
        starts = first_rows(ids)
        self.runs.append((ids[starts], np.diff(starts, append=len(ids))))
        self.rows += len(cells)
        self.tracker.add(cells, ids, np.ones(len(cells), np.int64), self._selection.written(cells))
        self._offer(cells, ids)
        token = Ring.decode(cells.value(-1, -1))
        self.rest = TokenRange(min(token, self.rest.high - 1), self.rest.high)


class _KeyPicker:
    """Keeps the keys with the lowest hashes.

    That is a repeatable random sample, which is fair to rows deep in a partition.
    """

    def __init__(self, table: Table, count: int) -> None:
        self._width = len(table.primary_key)
        self._count = count
        self._kept = [pa.schema({"key": pa.binary(), "hash": pa.uint64(), "partition": pa.uint64()}).empty_table()]
        self._rows = 0

    def offer(self, cells: Cells, ids: Hashes) -> None:
        packed = cells[:, : self._width].pack()
        self._kept.append(pa.table({"key": binary_column(packed), "hash": packed.hashes(), "partition": ids}))
        self._rows += len(ids)
        if self._rows > 3 * self._count:
            self._kept, self._rows = [self._lowest()], self._count

    def picked(self) -> Cells:
        return key_cells(self._lowest().sort_by("partition")["key"], self._width)

    def _lowest(self) -> pa.Table:
        kept = pa.concat_tables(self._kept)
        return kept.take(np.argsort(kept["hash"].to_numpy())[: self._count])
