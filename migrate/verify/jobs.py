"""What workers do for `verify` and `sync`: fingerprint a range, look at suspects again, and mend them."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from migrate.cluster.ring import TokenRange
from migrate.cql.batch import Batch
from migrate.cql.kernels import Bools, Ints
from migrate.engines.worker import Worker
from migrate.load.copy_job import refuse_to_guess
from migrate.load.counters import writer_for
from migrate.load.lookup import Chunk, Lookup
from migrate.load.reader import Reader
from migrate.load.scan import Scanner
from migrate.load.send import StaleReadError
from migrate.load.side import Side
from migrate.plan.table_plan import TablePlan
from migrate.state import parquet, rows
from migrate.state.fingerprints import FINGERPRINTS, fingerprints
from migrate.state.journal import new_file
from migrate.state.rows import DELETED, REJECTS, saved_rows
from migrate.state.units import Cursor, KeyList, Receipt, Task, WorkUnit
from migrate.verify import suspects
from migrate.verify.compare import Comparison, Spread

CONFIRMED, UNSETTLED = "confirmed", "unsettled"
_READ_ERROR_SECONDS = 2


@dataclass(frozen=True)
class FingerprintJob:
    plan: TablePlan
    side: Side
    hidden_known: bool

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
                page.receipt.output(FINGERPRINTS, fingerprints(batch, hidden_known=self.job.hidden_known))
            page.receipt.done = page.receipt.cursor == Cursor(unit.work.high)
            yield page.receipt


@dataclass(frozen=True)
class RecheckJob:
    """Reads suspects on both sides. A difference is confirmed once neither has changed for `steady_seconds`."""

    plan: TablePlan
    source: Side
    target: Side
    steady_seconds: float

    def start(self, worker: Worker) -> _Rechecker:
        return _Rechecker(self, worker)


@dataclass(frozen=True)
class MendJob(RecheckJob):
    """Reads suspects on both sides, and writes the differences of those that are steady."""

    task: Task
    delete: bool

    def start(self, worker: Worker) -> _Mender:
        return _Mender(self, worker)


@dataclass(frozen=True)
class _Look:
    comparison: Comparison
    original: Batch  # the source's rows before any transform
    origins: Ints  # for each row of the comparison's source batch, its row in `original`
    steady: Bools
    seen: dict[str, np.ndarray]  # the columns of a suspect that say what this look found


class _Rechecker:
    def __init__(self, job: RecheckJob, worker: Worker) -> None:
        self._job = job
        self._source = Lookup(Reader(worker, job.source))
        self._target = Lookup(Reader(worker, job.target))

    async def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        assert isinstance(unit.work, KeyList)
        for chunk in self._source.chunks(unit.work, unit.cursor, self._target):
            while True:
                receipt = Receipt(chunk.cursor)
                with suppress(StaleReadError):
                    await self._handle(chunk, await self._look(chunk, receipt), receipt)
                    break
            receipt.counts["read"] += len(chunk.keys)
            yield receipt
        yield Receipt(done=True)

    async def _handle(self, chunk: Chunk, look: _Look, receipt: Receipt) -> None:
        differs = look.comparison.differs
        for kind, picked in ((CONFIRMED, differs & look.steady), (UNSETTLED, differs & ~look.steady)):
            if picked.any():
                receipt.output(kind, _described(chunk, look, np.flatnonzero(picked)))

    async def _look(self, chunk: Chunk, receipt: Receipt) -> _Look:
        job, count = self._job, len(chunk.keys)
        began = time.time()
        ours, theirs = await asyncio.gather(
            *(side.find(chunk.static, chunk.keys) for side in (self._source, self._target))
        )
        receipt.counts.update(ours.counts)
        batch, origins = job.plan.apply(ours.batch)
        reached = ours.reached if chunk.static else ours.places[origins]
        source = Spread.of(count, batch, ours.places[origins], reached)
        target = Spread.of(count, theirs.batch, theirs.places, theirs.reached)
        timed = np.array([self._timed(column.name) for column in batch.part.values], bool)
        markers = job.source.sees_future and job.target.sees_future
        comparison = Comparison(source, target, timed, markers, time.time())

        seen: dict[str, np.ndarray] = {}
        same = chunk.entries["since"].is_valid().to_numpy()
        for name, side in (("source", source), ("target", target)):
            seen[f"{name}_hash"], seen[f"{name}_expiry"] = side.state()
            hashes, expiries = (chunk.entries[f"{name}_{what}"].fill_null(0).to_numpy() for what in ("hash", "expiry"))
            same = same & (hashes == seen[f"{name}_hash"])
            same &= np.abs(expiries - seen[f"{name}_expiry"]) <= _READ_ERROR_SECONDS
        seen["since"] = np.where(same, chunk.entries["since"].fill_null(0).to_numpy(), time.time())
        steady = (same & (began - seen["since"] >= job.steady_seconds)) | (job.steady_seconds == 0)
        return _Look(comparison, ours.batch, origins, steady, seen)

    def _timed(self, name: str) -> bool:
        return self._job.target.knows_expiry_of(name) and self._job.source.knows_expiry_of(self._job.plan.origin(name))


def _described(chunk: Chunk, look: _Look, keys: Ints) -> pa.Table:
    comparison, part = look.comparison, look.comparison.target.batch.part
    columns = {
        "kind": [comparison.kind(key) for key in keys],
        "primary_key": [part.describe(chunk.keys.row(key)) for key in keys],
        "columns": [comparison.columns(key) for key in keys],
        "counted": [comparison.counted(key) for key in keys],
        **{name: chunk.entries[name].take(keys) for name in ("static", "key", "rewrite")},
        **{name: values[keys] for name, values in look.seen.items()},
    }
    return pa.table(columns, schema=suspects.SCHEMA)


class _Mender(_Rechecker):
    """Its fingerprints say what the target holds afterwards, for each key that it holds anything for."""

    _job: MendJob

    def __init__(self, job: MendJob, worker: Worker) -> None:
        super().__init__(job, worker)
        self._state = worker.orders.state
        self._writer = writer_for(worker, job.task, job.plan, job.target)

    async def _handle(self, chunk: Chunk, look: _Look, receipt: Receipt) -> None:
        refuse_to_guess(self._job.source, receipt.counts)
        source, target = look.comparison.source, look.comparison.target
        unmended = look.comparison.differs & ~look.steady
        unmended |= await self._write(chunk, look, receipt)
        unmended |= await self._delete(look, receipt)
        for side, keys in ((source, ~unmended), (target, unmended)):
            batch = side.batch[side.rows[keys & side.exists]]
            receipt.output(FINGERPRINTS, fingerprints(batch, hidden_known=self._job.source.knows_element_expiries))

    async def _write(self, chunk: Chunk, look: _Look, receipt: Receipt) -> Bools:
        """Returns the keys that could not be written."""
        comparison, source = look.comparison, look.comparison.source
        rewrite = chunk.entries["rewrite"].fill_null(False).to_numpy()
        hidden = np.array([column.name in self._job.target.unreadable for column in source.batch.part.values], bool)
        chosen = comparison.values | comparison.expiries | (rewrite[:, None] & hidden & source.present)
        rewrite = rewrite & (chosen.any(axis=1) | ~source.present.any(axis=1))
        keys = np.flatnonzero(look.steady & source.exists & (comparison.differs | rewrite))
        failed = np.zeros(len(chosen), bool)
        if len(keys):
            batch = source.batch[source.rows[keys]]
            written = await self._writer.write(batch, chosen[keys])
            arrived = written.arrived(batch)
            failed[keys] = ~arrived
            new = comparison.missing[keys]
            receipt.add(written.receipt)
            receipt.counts.update(
                inserted=int((arrived & new & batch.counted).sum()),
                updated=int((arrived & ~new).sum()),
                rejected=len(written.rejected),
            )
            if written.rejected:
                reasons = {look.origins[source.rows[keys[row]]]: why for row, why in written.rejected.items()}
                receipt.output(REJECTS, saved_rows(look.original, reasons))
        return failed

    async def _delete(self, look: _Look, receipt: Receipt) -> Bools:
        """Rows, and statics, that the source lacks. Each is on disk before it goes. Returns the keys that stay."""
        comparison, target = look.comparison, look.comparison.target
        doomed = look.steady & comparison.differs & ~comparison.source.exists
        keys = np.flatnonzero(doomed & (self._job.delete | ~comparison.extra))
        if len(keys):
            # Stamped from the read of the source, which is the one that found nothing.
            batch = replace(target.batch[target.rows[keys]], read_at=comparison.source.batch.read_at)
            saved = saved_rows(batch, dict.fromkeys(range(len(batch)), "the source does not have it"))
            await asyncio.to_thread(parquet.write, new_file(self._state, self._job.task, DELETED), rows.SCHEMA, [saved])
            written = await self._writer.delete(batch)
            gone = written.arrived(batch)
            doomed[keys] = ~gone
            receipt.add(written.receipt)
            receipt.counts.update(
                deleted=int((gone & comparison.extra[keys] & batch.counted).sum()),
                updated=int((gone & ~comparison.extra[keys]).sum()),
                rejected=len(written.rejected),
            )
            if written.rejected:
                receipt.output(REJECTS, saved_rows(batch, written.rejected))
        return doomed
