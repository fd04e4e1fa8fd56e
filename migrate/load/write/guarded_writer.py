"""The worker's part of the gate: before rows are changed, the gate is asked once more and the old rows are saved."""

import time
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from migrate.cql.batch import NEVER, Batch
from migrate.cql.kernels import Bools, Ints
from migrate.cql.row import without_values
from migrate.engines.api import Worker
from migrate.load.read.by_key import KeyReader
from migrate.load.read.reader import TableReader
from migrate.load.side import TableSide
from migrate.load.write.counters import writer_for
from migrate.load.write.delivery import WriteResult
from migrate.plan.table_plan import TablePlan
from migrate.state.counts import Count
from migrate.state.rows import DELETED, OVERWRITTEN, absent_rows, overwritten_rows, saved_rows, with_more_columns
from migrate.state.units import Task

WAS_REJECTED = "its new version was rejected"
_CONFIRM_SECONDS, _READ_ERROR_SECONDS = 10, 2


@dataclass(frozen=True)
class Permit:
    """The gate's permission to write to one table."""

    saving: Task  # the task under which old rows are saved for `undo`
    saves_overwritten: bool  # whether overwritten rows are saved too; deleted rows always are
    may_delete: bool  # whether rows that the other side lacks may be deleted


class GuardedWriter:
    """The only way for a job to write to a table."""

    def __init__(self, worker: Worker, task: Task, plan: TablePlan, side: TableSide, permit: Permit) -> None:
        self._worker, self._task, self._side, self._permit = worker, task, side, permit
        self._writer = writer_for(worker, task, plan, side)
        self._confirmed_at = time.monotonic()

    @property
    def has_written(self) -> bool:
        return self._writer.has_written

    async def fill(self, batch: Batch, *, suspect: bool) -> WriteResult:
        """Write rows for `copy`, without saving anything.

        Its writes replace only its own earlier ones, or else have timestamps that let the application's writes win.
        """
        if time.monotonic() - self._confirmed_at > _CONFIRM_SECONDS:
            await self._confirm_and_save(OVERWRITTEN, [])
        return await self._writer.write(batch, suspect=suspect)

    async def overwrite(
        self, batch: Batch, chosen: Bools, existing: Batch, existing_rows: Ints, update_only: Bools | None = None
    ) -> WriteResult:
        """Write the `chosen` values, after saving what they replace if the permit asks for that.

        `existing_rows` gives, for each row of `batch`, its position in `existing`, or -1 if the table has no such row.
        """
        saved = []
        if self._permit.saves_overwritten:
            there = existing_rows >= 0
            before = await self._with_objects(existing[existing_rows[there]])
            saved = [overwritten_rows(before, batch[there], chosen[there]), absent_rows(batch[~there], chosen[~there])]
        await self._confirm_and_save(OVERWRITTEN, saved)
        if (whole := self._side.with_left_columns) and not batch.part.static:
            await self._clear_left_values(whole, batch[batch.row_expiries < NEVER])
        return await self._writer.write(batch, chosen, suspect=True, update_only=update_only)

    async def delete(self, existing: Batch, to_delete: Batch, reason: str) -> WriteResult:
        """Save the rows as they were read, `existing`, and delete them.

        `to_delete` has them in the writer's columns.
        """
        saved = saved_rows(await self._with_objects(existing), [reason] * len(existing), existing)
        if len(existing) and not existing.part.static and (whole := self._side.with_left_columns):
            found = await KeyReader(TableReader(self._worker, whole)).find(False, existing.keys)
            saved = with_more_columns(saved, existing.part, found.batch, found.places)
        await self._confirm_and_save(DELETED, [saved])
        return await self._writer.delete(to_delete)

    async def withdraw(self, rejected: Batch) -> WriteResult:
        """Remove whatever the table holds under the keys of rejected rows. The result is by position in `rejected`.

        That may be an older version of a row, or the first statements of a row whose later statement was refused.
        """
        found = await KeyReader(TableReader(self._worker, self._side)).find(rejected.part.static, rejected.keys)
        result = WriteResult()
        if len(found.batch):
            written = await self.delete(found.batch, found.batch, WAS_REJECTED)
            result = WriteResult(
                {int(found.places[row]): why for row, why in written.rejected.items()}, set(), written.receipt
            )
        result.receipt.counts[Count.READ_UNITS] += found.counts[Count.READ_UNITS]
        return result

    async def _clear_left_values(self, whole: TableSide, expiring: Batch) -> None:
        """Save and clear the values of dropped columns that would keep these rows on the target after they expire."""
        if not len(expiring):
            return
        found = await KeyReader(TableReader(self._worker, whole)).find(False, expiring.keys)
        rows, ends = found.batch, expiring.row_expiries[found.places] + _READ_ERROR_SECONDS
        is_left = np.array([column.name not in expiring.part.places for column in rows.part.values])
        outlasting = is_left & rows.values.present & (rows.last_expiries() > ends[:, None])
        if (affected := outlasting.any(axis=1)).any():
            rows, chosen = rows[affected], outlasting[affected]
            await self._confirm_and_save(OVERWRITTEN, [overwritten_rows(rows, without_values(rows), chosen)])
            writer = writer_for(self._worker, self._task, TablePlan(whole.table, whole.table), whole)
            await writer.write(without_values(rows), chosen, suspect=True, update_only=np.ones(len(rows), bool))

    async def _with_objects(self, batch: Batch) -> Batch:
        """Fetch offloaded values so that they are saved with their rows, because unused objects get removed."""
        return await self._side.buckets.fetch(batch, keep=True) if self._side.buckets and len(batch) else batch

    async def _confirm_and_save(self, kind: str, saved: list[pa.Table]) -> None:
        saving = any(map(len, saved))
        await self._worker.check_before_change(self._task, saving)
        self._confirmed_at = time.monotonic()
        if saving:
            await self._worker.save_now(self._permit.saving, kind, pa.concat_tables(saved))
