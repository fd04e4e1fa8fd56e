"""The job that scans the source and writes the rows whose keys a scan of the target did not find."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from migrate.cluster.ring import TokenRange
from migrate.cql.batch import Batch
from migrate.engines.api import Worker
from migrate.load.read.fan_out import fan_out
from migrate.load.read.reader import Page, TableReader
from migrate.load.read.scanner import Scanner
from migrate.load.read.statics import apply_plan
from migrate.load.side import TableSide
from migrate.load.unknown_expiry import require_ttl_choice
from migrate.load.write.guarded_writer import GuardedWriter, Permit
from migrate.load.write.sender import StaleReadError
from migrate.plan.table_plan import TablePlan
from migrate.state.counts import Count
from migrate.state.fingerprints import FINGERPRINTS, fingerprints, source_keys
from migrate.state.units import Receipt, Task, WorkUnit


@dataclass(frozen=True)
class FillJob:
    """The assignment's index has the target's keys. A row that cannot be written is left for the repair to report."""

    plan: TablePlan
    source: TableSide
    target: TableSide
    task: Task
    permit: Permit

    def start(self, worker: Worker) -> _Filler:
        return _Filler(self, worker)


class _Filler:
    def __init__(self, job: FillJob, worker: Worker) -> None:
        self._job, self._reader = job, TableReader(worker, job.source)
        self._scanner = Scanner(self._reader, resumable=True)
        self._writer = GuardedWriter(worker, job.task, job.plan, job.target, job.permit)

    async def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        assert isinstance(unit.work, TokenRange)
        cursor = unit.cursor
        while True:
            with suppress(StaleReadError):
                async for receipt in fan_out(self._scanner.unit_pages(unit.work, cursor), [self._fill]):
                    cursor = receipt.cursor or cursor
                    yield receipt
                return
            self._scanner = Scanner(self._reader, resumable=True)  # with small pages, in case the rate is lower now

    async def _fill(self, source: Batch, page: Page, receipt: Receipt) -> None:
        job = self._job
        require_ttl_choice(job.source, receipt.counts)
        receipt.counts[Count.READ] += int(source.counted.sum())
        batch, origins, _ = await apply_plan(job.plan, self._reader, source, page)
        on_target, _ = await self._reader.worker.look_up(job.task, batch.keys.pack().hashes())
        if not len(missing := np.flatnonzero(on_target == 0)):
            return
        batch, nothing = batch[missing], Batch.empty(batch.part, batch.read_at)
        written = await self._writer.overwrite(batch, batch.values.present, nothing, np.full(len(batch), -1))
        arrived = written.arrived(batch)
        receipt.add(written.receipt)
        receipt.counts[Count.INSERTED] += int((arrived & batch.counted).sum())
        keys = source_keys(source, origins[missing[arrived]]) if job.plan.rekeyed else None
        receipt.output(FINGERPRINTS, fingerprints(batch[arrived], job.source.known_hidden_expiries, keys))
