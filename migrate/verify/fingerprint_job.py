"""Fingerprinting a range of one side."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from dataclasses import dataclass

from migrate.cluster.ring import TokenRange
from migrate.engines.worker import Worker
from migrate.load.reader import Reader
from migrate.load.scan import Scanner
from migrate.load.side import Side
from migrate.plan.table_plan import TablePlan
from migrate.state.fingerprints import FINGERPRINTS, Hidden, fingerprints
from migrate.state.units import Cursor, Receipt, WorkUnit


@dataclass(frozen=True)
class FingerprintJob:
    plan: TablePlan
    side: Side
    hidden_known: Hidden

    def start(self, worker: Worker) -> _Fingerprinter:
        return _Fingerprinter(self, Scanner(Reader(worker, self.side)))


@dataclass(frozen=True)
class _Fingerprinter:
    job: FingerprintJob
    scanner: Scanner

    async def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        assert isinstance(unit.work, TokenRange)
        async for page in self.scanner.pages(unit.work, unit.cursor):
            for batch in page.batches:
                batch = self.job.plan.apply(batch)[0] if self.job.side.is_source else batch
                page.receipt.counts["read"] += int(batch.counted.sum())
                page.receipt.output(FINGERPRINTS, fingerprints(batch, self.job.hidden_known))
            page.receipt.done = page.receipt.cursor == Cursor(unit.work.high)
            yield page.receipt
