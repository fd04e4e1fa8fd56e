"""The job that scans one side of a table and stores a fingerprint of each row."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pyarrow as pa

from migrate.cluster.ring import TokenRange
from migrate.cql.batch import Batch, TablePart
from migrate.engines.api import Worker
from migrate.keyspaces.row_limits import encoded_sizes
from migrate.load.read.fan_out import fan_out
from migrate.load.read.reader import Page, TableReader
from migrate.load.read.scanner import Scanner
from migrate.load.read.statics import apply_plan
from migrate.load.side import TableSide
from migrate.plan.reverse import with_original_expiries
from migrate.plan.table_plan import TablePlan
from migrate.state.counts import Count
from migrate.state.fingerprints import FINGERPRINTS, HiddenExpiries, fingerprints, placeholders, source_keys
from migrate.state.units import Receipt, Task, WorkUnit
from migrate.verify.row_states import SNAPSHOT, SeenOn, snapshot

UNTIMED = "untimed"  # the kind of file for the fingerprints of rows with hidden expiries


@dataclass(frozen=True)
class FingerprintJob:
    """Fingerprints token ranges. Rows of the source are transformed first, so both sides have the target's form."""

    plan: TablePlan
    side: TableSide
    known_hidden_expiries: HiddenExpiries
    metered: bool = False  # also count the bytes that a scan of these rows would be charged for on the target
    snapshot: bool = False  # also keep what a rollback needs
    lists_untimed: bool = False  # also list the rows that have hidden expiries
    hidden_by: TableSide | None = None  # also count the rows that would have hidden expiries on this other side
    lookups: Mapping[str, FingerprintJob] = field(default_factory=dict)  # lookups that its scan can serve, by name
    task: Task | None = None  # its own, if that task's assignment has an index of the recorded hidden expiries

    def start(self, worker: Worker) -> _Fingerprinter:
        reader = TableReader(worker, self.side, recorded_by=self.task)
        return _Fingerprinter(self, reader, Scanner(reader, resumable=True))

    async def record(self, reader: TableReader, batch: Batch, page: Page, receipt: Receipt) -> None:
        """Add the fingerprints and the counts of one batch to the receipt."""
        plan, keys = self.plan, None
        if self.side.is_source:
            source = batch
            batch, origins, failed = await apply_plan(plan, reader, source, page)
            if plan.rekeyed:
                keys = source_keys(source, origins)
            if not plan.traceable:
                receipt.counts[Count.KEY_CHANGED] += int(
                    (batch.keys.pack().hashes() != source.keys[origins].pack().hashes()).sum()
                )
            if failed:
                part = TablePart(plan.target, batch.part.static)
                receipt.output(FINGERPRINTS, placeholders(part, source_keys(source, np.array(list(failed)))))
                receipt.counts.update({Count.READ: len(failed), Count.TRANSFORM_FAILED: len(failed)})
        if self.metered:
            receipt.counts[Count.TARGET_SCAN_BYTES] += int(encoded_sizes(plan.meter, batch).sum())
        if self.snapshot:
            for entries in await snapshot_entries(plan, reader, source, batch, keys, page):
                receipt.output(SNAPSHOT, entries)
        receipt.counts[Count.READ] += int(batch.counted.sum())
        receipt.output(FINGERPRINTS, found := fingerprints(batch, self.known_hidden_expiries, keys))
        if self.hidden_by:
            receipt.counts[Count.UNTIMED] += int(self.hidden_by.hides_expiries(batch).sum())
        if self.lists_untimed:
            receipt.output(UNTIMED, found.filter(self.side.hides_expiries(batch)))


async def snapshot_entries(
    plan: TablePlan, reader: TableReader, source: Batch, batch: Batch, keys: pa.Array | None, page: Page | None = None
) -> list[pa.Table]:
    """Return what a rollback needs to know of the rows of `source`, which the plan has turned into `batch`."""
    if not plan.counts_from_writes:
        return [snapshot(batch, keys)]
    own, origins, _ = await apply_plan(with_original_expiries(plan), reader, source, page)
    on_source = snapshot(own, source_keys(source, origins) if plan.rekeyed else None, seen=SeenOn.SOURCE)
    return [on_source, snapshot(batch, keys, seen=SeenOn.TARGET)]


@dataclass(frozen=True)
class _Fingerprinter:
    job: FingerprintJob
    reader: TableReader
    scanner: Scanner

    def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        jobs = [self.job, *(self.job.lookups[lookup.task.table] for lookup in unit.lookups)]
        assert isinstance(unit.work, TokenRange)
        sinks = [partial(job.record, self.reader) for job in jobs]
        return fan_out(self.scanner.unit_pages(unit.work, unit.cursor), sinks)
