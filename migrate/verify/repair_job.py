"""The job that reads each suspect one last time, and writes or deletes whatever still differs."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from migrate.cql.kernels import Bools, Ints
from migrate.engines.api import Worker
from migrate.load.read.by_key import KeyChunk
from migrate.load.unknown_expiry import require_ttl_choice
from migrate.load.write.guarded_writer import WAS_REJECTED, GuardedWriter, Permit
from migrate.state.counts import Count
from migrate.state.fingerprints import FINGERPRINTS, fingerprints, set_hidden_expiries, value_hashes
from migrate.state.parquet import versioned
from migrate.state.rows import REJECTS, failed_rows, rejected_rows
from migrate.state.units import Receipt, Task
from migrate.verify import suspects
from migrate.verify.compare import AlignedRows
from migrate.verify.recheck_job import Recheck, Rechecker, RecheckJob

KEYS = versioned(
    "mend keys",
    1,
    [
        *((each.name, each.type) for each in suspects.SCHEMA),
        ("written_hash", pa.uint64()),
        ("written_expiries", pa.list_(pa.int64())),
    ],
)


@dataclass(frozen=True)
class RepairJob(RecheckJob):
    """Reads suspects on both sides, and repairs those whose difference has not changed for `steady_seconds`."""

    task: Task
    permit: Permit

    def start(self, worker: Worker) -> _Repairer:
        return _Repairer(self, worker)


class _Repairer(Rechecker):
    """Runs a `RepairJob`. It outputs a fingerprint of each row that the target holds afterwards, for the baseline."""

    _job: RepairJob

    def __init__(self, job: RepairJob, worker: Worker) -> None:
        super().__init__(job, worker)
        self._writer = GuardedWriter(worker, job.task, job.plan, job.target, job.permit)

    async def _handle(self, chunk: KeyChunk, recheck: Recheck, receipt: Receipt) -> None:
        require_ttl_choice(self._job.source, receipt.counts)
        source, target = recheck.comparison.source, recheck.comparison.target
        _recall_hidden_expiries(chunk, target)
        traced, places = recheck.traced, np.arange(len(chunk.keys))
        outdated = recheck.steady & np.isin(places, traced.blocked)  # copies of rows that a transform now fails on
        unwritable = np.isin(places, [*traced.failed, *traced.blocked, *traced.merged])
        recheck = replace(recheck, steady=recheck.steady & ~unwritable)
        receipt.counts.update({Count.REJECTED: len(traced.failed), Count.LEFT: len(traced.merged)})
        if traced.failed:
            reasons = {row: traced.reasons[row] for row in traced.failed.values()}
            receipt.output(REJECTS, failed_rows(traced.original, reasons))
        unwritten, rejected = await self._write(chunk, recheck, receipt)
        unrepaired = unwritable | (recheck.comparison.differs & ~recheck.steady) | unwritten
        unrepaired |= await self._delete_extra(recheck, receipt)
        withdrawn = await self._delete(
            recheck, np.flatnonzero((outdated | rejected) & target.exists), WAS_REJECTED, receipt
        )
        for side, keys in ((source, ~unrepaired), (target, unrepaired & ~np.isin(places, withdrawn))):
            held = keys & side.exists
            keys_on_source = pa.array(traced.source_keys, pa.binary()).filter(held) if self._job.plan.rekeyed else None
            receipt.output(
                FINGERPRINTS,
                fingerprints(side.batch[side.rows[held]], self._job.source.known_hidden_expiries, keys_on_source),
            )

    async def _write(self, chunk: KeyChunk, recheck: Recheck, receipt: Receipt) -> tuple[Bools, Bools]:
        """Write the missing and different rows. Returns masks of the keys that were not written, and were rejected."""
        comparison, source, target = recheck.comparison, recheck.comparison.source, recheck.comparison.target
        rewrite = chunk.entries["rewrite"].fill_null(False).to_numpy()
        # A cell whose expiry cannot be compared may have a new one, so it goes along whenever its row is written.
        untimed = source.present & ~comparison.timed
        chosen = comparison.values | comparison.expiries | untimed
        # A lookup table's entries can outlast their cells, and so can a dropped column's value. Neither is compared.
        if not (self._job.plan.lookup or self._job.target.with_left_columns):
            rewrite = rewrite & (untimed.any(axis=1) | (not comparison.markers))
        keys = np.flatnonzero(recheck.steady & source.exists & (comparison.differs | rewrite))
        failed, rejected = np.zeros((2, len(chosen)), bool)
        if not len(keys):
            return failed, rejected
        batch = source.batch[source.rows[keys]]
        written = await self._writer.overwrite(batch, chosen[keys], target.batch, target.rows[keys])
        arrived, new = written.arrived(batch), comparison.missing[keys]
        failed[keys] = ~arrived
        receipt.add(written.receipt)
        receipt.counts.update(
            {
                Count.INSERTED: int((arrived & new & batch.counted).sum()),
                Count.UPDATED: int((arrived & ~new).sum()),
                Count.REJECTED: len(written.rejected),
            }
        )
        if written.rejected:
            rejected[keys[list(written.rejected)]] = True
            origins = recheck.traced.origins[source.rows[keys]]
            receipt.output(REJECTS, rejected_rows(recheck.traced.original, origins, batch, written.rejected))
            if len(begun := source.rows[rejected & ~target.exists]):
                receipt.add((await self._writer.withdraw(source.batch[begun])).receipt)
        return failed, rejected

    async def _delete_extra(self, recheck: Recheck, receipt: Receipt) -> Bools:
        """Delete the rows and statics that the source lacks, if that is permitted.

        Returns a mask of those that stay.
        """
        comparison, target = recheck.comparison, recheck.comparison.target
        to_delete = recheck.steady & comparison.differs & ~comparison.source.exists
        keys = np.flatnonzero(to_delete & (self._job.permit.may_delete | ~comparison.extra))
        gone = await self._delete(recheck, keys, "the source does not have it", receipt)
        to_delete[gone] = False
        receipt.counts.update(
            {
                Count.DELETED: int((comparison.extra[gone] & target.batch.counted[target.rows[gone]]).sum()),
                Count.UPDATED: int((~comparison.extra[gone]).sum()),
                Count.REJECTED: len(keys) - len(gone),
            }
        )
        return to_delete

    async def _delete(self, recheck: Recheck, keys: Ints, reason: str, receipt: Receipt) -> Ints:
        """Delete the target's rows for these keys, and return the keys that are gone."""
        if not len(keys):
            return keys
        rows = recheck.comparison.target.rows[keys]
        # The delete is stamped from before the source was read, so that it cannot remove a later write.
        batch = replace(recheck.comparison.target.batch[rows], read_at=recheck.began)
        written = await self._writer.delete(recheck.comparison.target.batch[rows], batch, reason)
        receipt.add(written.receipt)
        if written.rejected:
            receipt.output(REJECTS, rejected_rows(batch, np.arange(len(batch)), batch, written.rejected))
        return keys[written.arrived(batch)]


def _recall_hidden_expiries(chunk: KeyChunk, target: AlignedRows) -> None:
    """Give the target's rows the hidden expiries that they were written with, so that `undo` can restore those."""
    known = np.flatnonzero(chunk.entries["written_expiries"].is_valid().to_numpy() & target.exists)
    hashes = value_hashes(target.batch).tolist() if len(known) else []
    for place, entry in zip(known.tolist(), chunk.entries.take(known).to_pylist(), strict=True):
        if hashes[row := target.rows[place]] == entry["written_hash"]:
            set_hidden_expiries(target.batch, row, entry["written_expiries"])
