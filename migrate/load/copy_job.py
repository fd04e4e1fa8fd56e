"""The copy of one table, as a worker does it: read a page, write it, and account for every row."""

from __future__ import annotations

from collections import Counter
from collections.abc import AsyncGenerator
from dataclasses import dataclass

import numpy as np

from migrate.cluster.ring import TokenRange
from migrate.config.choices import Mode
from migrate.cql.batch import NEVER, Batch
from migrate.engines.worker import Worker
from migrate.errors import IncompleteError, InputError
from migrate.load.counters import writer_for
from migrate.load.deliver import REFUSED
from migrate.load.lookup import Lookup
from migrate.load.reader import Page, Reader
from migrate.load.scan import Scanner
from migrate.load.send import StaleReadError
from migrate.load.side import Side
from migrate.plan.table_plan import TablePlan
from migrate.state.fingerprints import FINGERPRINTS, fingerprints
from migrate.state.rows import REJECTS, rejected_rows
from migrate.state.units import COPY, Cursor, KeyList, Receipt, Task, WorkUnit

_WHOLESALE = 20  # this many partitions of a page refused, and nothing taken, is a fault of the table


@dataclass(frozen=True)
class CopyJob:
    plan: TablePlan
    source: Side
    target: Side
    fraction: float = 1  # of each token range; a later run goes on from there

    def start(self, worker: Worker) -> _Copier:
        return _Copier(self, worker)


def refuse_to_guess(source: Side, counts: Counter[str]) -> None:
    """Where the source hides expiries and the table shows any sign of having them, the playbook has to choose."""
    sign = source.ttl_sign or ("some of its cells have one" if counts["expiring"] else None)
    if sign and counts["unknown_expiry"] and source.unknown_ttl is None and not source.sees_future:
        hidden = ", ".join([*sorted(source.unreadable), "rows that are only a key"])
        raise InputError(
            f"{source.table.full_name} uses TTLs ({sign}), and this source cannot tell the expiry of: {hidden}. "
            f"Choose in the playbook, as in `tables: {{{source.table.name}: {{unknown_ttl: row}}}}`: `none` never "
            "expires them, `row` expires them with the row's other cells, and `default` uses the table's default TTL."
        )


class _Copier:
    def __init__(self, job: CopyJob, worker: Worker) -> None:
        self._reader = reader = Reader(worker, job.source)
        self._job = job
        self._scanner = Scanner(reader)
        self._lookup = Lookup(reader)
        self._writer = writer_for(worker, Task(COPY, job.plan.name), job.plan, job.target)

    async def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        cursor = unit.cursor
        while True:
            try:
                async for page in self._pages(unit.work, cursor):
                    refuse_to_guess(self._job.source, page.receipt.counts)
                    for batch in page.batches:
                        await self._copy(batch, page.receipt, replay=isinstance(unit.work, KeyList))
                    cursor = page.receipt.cursor
                    yield page.receipt
                return
            except StaleReadError:
                self._scanner = Scanner(self._reader)  # with small pages again, in case the rate has been cut

    async def _pages(self, work: TokenRange | KeyList, cursor: Cursor | None) -> AsyncGenerator[Page]:
        if isinstance(work, KeyList):
            for chunk in self._lookup.chunks(work, cursor):
                found = await self._lookup.find(chunk.static, chunk.keys)
                yield Page([found.batch], Receipt(chunk.cursor, found.counts))
            yield Page([], Receipt(done=True))
        elif not cursor or cursor.token <= work.token_at(self._job.fraction):
            async for page in self._scanner.pages(TokenRange(work.low, work.token_at(self._job.fraction)), cursor):
                page.receipt.done = page.receipt.cursor == Cursor(work.high)
                yield page

    async def _copy(self, source: Batch, receipt: Receipt, *, replay: bool) -> None:
        plan, counts = self._job.plan, receipt.counts
        counts["read"] += int(source.counted.sum())
        if plan.mode is Mode.AGE_OUT:
            counts["filtered"] += int(source.counted.sum())
            counts["lasting"] += int((source.row_expiries == NEVER).sum())
            passing = np.max(source.row_expiries, where=source.row_expiries < NEVER, initial=0)
            receipt.last_expiry = max(receipt.last_expiry, int(passing))
            return
        batch, kept = plan.apply(source)
        counts["filtered"] += int(source.counted.sum() - batch.counted.sum())
        if not len(batch):
            return
        written = await self._writer.write(batch, suspect=replay)
        if not replay and not self._writer.has_written:
            refused = [row for row, why in written.rejected.items() if why.startswith(REFUSED)]
            if refused and len(set(batch.partitions()[refused])) >= _WHOLESALE:
                why = written.rejected[refused[0]]
                raise IncompleteError(f"Every write to {self._job.target.label} fails, as {why}")
        arrived = written.arrived(batch)
        counts["written"] += int(batch.counted[arrived].sum())
        counts["expired"] += int(batch.counted[list(written.expired - written.rejected.keys())].sum())
        receipt.add(written.receipt)
        if written.rejected:
            # Statics are no row of their own while their partition has rows, but a rejected one has to be counted.
            counts["read"] += int((~batch.counted[list(written.rejected)]).sum())
            counts["rejected"] += len(written.rejected)
            receipt.output(REJECTS, rejected_rows(source, kept, batch, written.rejected))
        if plan.mode is Mode.FREEZE:
            batch = batch if arrived.all() else batch[arrived]
            receipt.output(FINGERPRINTS, fingerprints(batch, self._job.source.hidden_known))
