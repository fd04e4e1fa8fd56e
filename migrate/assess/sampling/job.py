"""The sample of one table, as a worker takes it."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import AsyncGenerator
from dataclasses import asdict, dataclass

import numpy as np
import pyarrow as pa

from migrate.assess.sampling.census import Census, holds_more_than, take_census
from migrate.assess.sampling.measure import SIZES, Measurer, numbers, stored_bytes
from migrate.assess.sampling.partitions import NOTABLE, TimedSelection, Tracker, first_rows, listed, partition_ids
from migrate.cluster.ring import TokenRange
from migrate.cql.batch import Batch
from migrate.cql.cells import Cells
from migrate.cql.kernels import Bools, Ints
from migrate.engines.worker import Worker
from migrate.errors import IncompleteError
from migrate.load.lookup import Lookup
from migrate.load.reader import PageSize, Reader
from migrate.load.scan import Scanner
from migrate.load.side import Side
from migrate.plan.table_plan import TablePlan
from migrate.state.parquet import versioned
from migrate.state.units import Cursor, Receipt, WorkUnit

SAMPLE = "sample"
ESTIMATES = "estimates"
ESTIMATED = ("rows", "partitions", "stored_bytes", "backfill_write_units")
_INTERVAL = pa.struct(dict.fromkeys(("value", "low", "high"), pa.int64()))
ESTIMATES_SCHEMA = versioned(
    "sample estimates",
    1,
    [*((name, _INTERVAL) for name in ESTIMATED), ("ring_share", pa.float64()), ("margin", pa.float64())],
)


@dataclass(frozen=True)
class SampleJob:
    """With `rows`, a table is one unit, the whole ring. Its receipts hold estimates unless every row was measured."""

    plan: TablePlan
    source: Side
    rows: int | None  # None for all of them

    def start(self, worker: Worker) -> _Sampler:
        return _Sampler(self, worker)


class _Sampler:
    def __init__(self, job: SampleJob, worker: Worker) -> None:
        self._job = job
        self._table = job.source.table
        self._selection = TimedSelection(job.source, self._table)
        self._reader = Reader(worker, job.source, self._selection)
        self._scanner = Scanner(self._reader)
        self._measurer = Measurer(job.plan)

    async def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        job, worker, tokens = self._job, self._reader.worker, unit.work
        assert isinstance(tokens, TokenRange)
        receipts = self._every_row(tokens)
        if job.rows and await holds_more_than(worker, job.source, tokens, job.rows):
            census = await take_census(worker, job.source, tokens, job.rows)
            if len(census.picked):  # unless the table was emptied meanwhile
                receipts = self._some_rows(census, tokens)
        async for receipt in receipts:
            yield receipt

    async def _every_row(self, tokens: TokenRange) -> AsyncGenerator[Receipt]:
        tracker = Tracker(self._table)
        async for page in self._scanner.pages(tokens):
            receipt, cells = page.receipt, page.cells
            if cells is None:
                receipt.output(NOTABLE, listed(self._table, tracker.notable()))
                receipt.counts["partitions"] += tracker.count
                receipt.done = True
            else:
                ids = partition_ids(self._table, cells)
                starts = first_rows(ids)
                placed = [
                    (batch, starts[np.isin(ids[starts], batch.partitions())])
                    if batch.part.static
                    else (batch, np.flatnonzero(self._selection.holds(batch.part, cells)))
                    for batch in page.batches
                ]
                rows = self._measurer.measure(cells[:, : len(self._table.primary_key)], placed, receipt.counts)
                sizes = numbers(rows, "row_bytes") + numbers(rows, "static_bytes")
                tracker.add(cells, ids, sizes, self._selection.written(cells))
                receipt.output(SIZES, rows)
                receipt.counts["read"] += len(rows)
            yield receipt

    async def _some_rows(self, census: Census, ring: TokenRange) -> AsyncGenerator[Receipt]:
        keys, size, lookup = census.picked, PageSize(self._reader.worker, self._job.source), Lookup(self._reader)
        ids = partition_ids(self._table, keys)
        leads = np.zeros(len(keys), bool)
        leads[first_rows(ids)] = True
        measured, owners, at = [], [], 0
        while at < len(keys):
            began, some, receipt = time.monotonic(), slice(at, at + size.rows), Receipt()
            at = some.stop
            placed, found = await self._find(lookup, keys[some], leads[some], receipt.counts)
            rows = self._measurer.measure(keys[some], placed, receipt.counts).filter(found)
            measured.append(rows.drop_columns(["primary_key", "reason"]))
            owners.append(np.searchsorted(census.ids, ids[some][found]))
            receipt.output(SIZES, rows)
            receipt.counts["read"] += len(rows)
            receipt.cursor = Cursor(ring.token_at(at / len(keys)))  # for the progress line alone: nothing resumes
            yield receipt
            heaviest = max((batch.cells for batch, _ in placed), key=lambda cells: len(cells.data))
            size.succeeded(heaviest, time.monotonic() - began)
        yield self._conclude(census, pa.concat_tables(measured), np.concatenate(owners))

    async def _find(
        self, lookup: Lookup, keys: Cells, leads: Bools, counts: Counter[str]
    ) -> tuple[list[tuple[Batch, Ints]], Bools]:
        """The rows, with statics for those that lead their partition, and which keys still have a row."""
        placed, exists = [], np.zeros(len(keys), bool)
        for part in self._reader.parts:
            asked = np.flatnonzero(leads if part.static else self._selection.holds(part, keys))
            found = await lookup.find(part.static, keys[asked][:, : len(part.keys)])
            placed.append((found.batch, asked[found.places]))
            exists[asked[found.places[found.batch.counted]]] = True
            counts.update(found.counts)
        return placed, exists

    def _conclude(self, census: Census, rows: pa.Table, owners: Ints) -> Receipt:
        if not len(rows):
            raise IncompleteError(
                f"Every row picked from {self._job.source.label} was gone before it could be measured. Use --full."
            )
        draw, sizes = census.draw, numbers(rows, "row_bytes")
        measured = np.bincount(owners, minlength=len(draw.widths))
        static_weights = (measured / draw.widths)[owners]  # so that statics count once a partition, however wide
        stored, stored_statics = stored_bytes(rows)
        units = numbers(rows, "copy_write_units") + static_weights * numbers(rows, "static_copy_write_units")
        estimates = [
            draw.rows(),
            draw.partitions(),
            draw.total(owners, stored + static_weights * stored_statics),
            draw.total(owners, units),
        ]
        figures = {name: asdict(each) for name, each in zip(ESTIMATED, estimates, strict=True)}
        more = {"ring_share": census.share, "margin": draw.margin_of_mean(owners, sizes.astype(np.float64))}

        totals = np.bincount(owners, sizes, len(draw.widths))
        for partition in census.notable:
            at = np.searchsorted(census.ids, np.uint64(partition.id))
            partition.bytes = round(partition.rows * (totals[at] / measured[at] if measured[at] else sizes.mean()))
        receipt = Receipt(done=True)
        receipt.output(ESTIMATES, pa.Table.from_pylist([figures | more], ESTIMATES_SCHEMA))
        receipt.output(NOTABLE, listed(self._table, census.notable))
        return receipt
