"""Writing counters, which can only be added to, and in which an increment that is sent twice counts twice.

No increment is ever retried. Each round reads the target and adds the difference, until a round finds none. After an
increment whose outcome is unknown, the next read waits until it can no longer be on its way.
"""

import asyncio
import time
from collections import Counter

import numpy as np

from migrate.cluster.retry import TRANSIENT, RetryPolicy
from migrate.config.choices import Mode
from migrate.cql.batch import NEVER, Batch
from migrate.cql.cells import Cells
from migrate.cql.kernels import Bools, Ints
from migrate.engines.api import Worker
from migrate.keyspaces.meter import write_units
from migrate.load.read.by_key import KeyReader
from migrate.load.read.reader import TableReader
from migrate.load.side import TableSide
from migrate.load.statements import RowBinder, Templates
from migrate.load.write.delivery import REFUSED, WriteResult
from migrate.load.write.writer import Writer
from migrate.plan.table_plan import TablePlan
from migrate.state.counts import Count
from migrate.state.units import Task
from migrate.wire.messages import ErrorCode, RequestError
from migrate.wire.splice import BoundStatements

_MOST_INCREMENTS = 3  # a row is rejected if it still differs after this many acknowledged increments


class CounterWriter(Writer):
    def __init__(self, worker: Worker, task: Task, plan: TablePlan, target: TableSide) -> None:
        super().__init__(worker, task, plan, target)
        self._lookup = KeyReader(TableReader(worker, target))

    async def write(
        self, batch: Batch, chosen: Bools | None = None, *, suspect: bool = False, update_only: Bools | None = None
    ) -> WriteResult:
        """Bring the target's counters to the values in the batch.

        Counters have no row marker and are always written with UPDATE, so `update_only` changes nothing.
        """
        sizes, written = self._screen(batch)
        units = write_units(sizes)
        templates, span = Templates(batch.part), range(len(batch.part.values))
        add = RowBinder(batch.part, templates.add, span, exact=self._exact)
        clear = RowBinder(batch.part, templates.delete, span, exact=True)  # a DELETE clears every column that it names
        wanted, has_value = _numbers(batch.values), batch.values.present
        chosen = has_value if chosen is None else chosen
        retries = self._sender.retry_policy()
        rows = np.flatnonzero(written.arrived(batch))
        before = np.zeros_like(wanted)
        increments: Counter[int] = Counter()
        refused: Counter[int] = Counter()
        while len(rows):
            theirs, exists = await self._read(batch[rows], written)
            wrong = chosen[rows] & ((exists != has_value[rows]) | (theirs != wanted[rows]))
            tried = np.array([increments[row] for row in rows.tolist()])
            pending = wrong.any(axis=1)
            if self._plan.mode is Mode.DUAL_WRITES:  # the application moves them too, so one that moved is left alone
                pending &= (tried == 0) | (theirs == before[rows]).all(axis=1)
            for row in rows[pending & (tried >= _MOST_INCREMENTS)].tolist():
                written.rejected[row] = "the counter does not take increments, as happens once it has been deleted"
            pending &= tried < _MOST_INCREMENTS
            before[rows] = theirs
            rows, wrong, differences = rows[pending], wrong[pending], (wanted[rows] - theirs)[pending]

            adding, clearing = wrong & has_value[rows], wrong & ~has_value[rows]
            errors = await self._send(
                batch, rows, add, _with_numbers(batch.keys[rows], differences), adding, units, written
            )
            errors |= await self._send(batch, rows, clear, batch.cells[rows], clearing, units, written)
            increments.update(row for row in rows.tolist() if row not in errors)
            if len(errors) < len(rows):
                retries.progressed()
            refusals = {row: error for row, error in errors.items() if error.code not in TRANSIENT}
            refused.update(refusals.keys())
            for row, error in refusals.items():
                if self._sender.refusals.is_final(error, refused[row]):
                    written.rejected[row] = f"{REFUSED}: {error}"
            if tries := max((refused[row] for row in refusals.keys() - written.rejected.keys()), default=0):
                await self._sender.refusals.pause(tries)
            if transient := [error for error in errors.values() if error.code in TRANSIENT]:
                await self._settle(transient, retries)
            rows = rows[written.arrived(batch)[rows]]
        return written

    async def _read(self, batch: Batch, written: WriteResult) -> tuple[Ints, Bools]:
        """Return the target's value for each counter of the batch, and whether it has one."""
        found = await self._lookup.find(batch.part.static, batch.keys)
        written.receipt.counts[Count.READ_UNITS] += found.counts[Count.READ_UNITS]
        numbers, exists = np.zeros(batch.expiries.shape, np.int64), np.zeros(batch.expiries.shape, bool)
        values = found.batch.project(batch.part.table).values
        numbers[found.places], exists[found.places] = _numbers(values), values.present
        return numbers, exists

    async def _send(
        self,
        batch: Batch,
        rows: Ints,
        binder: RowBinder,
        cells: Cells,
        chosen: Bools,
        units: Ints,
        written: WriteResult,
    ) -> dict[int, RequestError]:
        picks = np.flatnonzero(chosen.any(axis=1))
        if not len(picks):
            return {}
        rows = rows[picks]
        await self._worker.afford_writes(int(units[rows].sum()))
        bound: BoundStatements = binder.bind(cells[picks], chosen[picks])
        sent = await self._sender.send(
            bound,
            np.full(len(rows), NEVER),
            units[rows],
            batch[rows].partitions(),
            read_at=batch.read_at,
            batched=False,
        )
        written.note(batch, rows, sent)
        return {int(rows[index]): error for index, error in sent.errors.items()}

    async def _settle(self, errors: list[RequestError], retries: RetryPolicy) -> None:
        """Wait until increments with an unknown outcome have either landed or been dropped."""
        until = time.monotonic() + self._plan.settle_seconds
        with self._worker.waiting("counter updates with an unknown outcome to settle"):
            await retries.wait(errors[0])
            if any(error.code != ErrorCode.UNPREPARED for error in errors):
                await asyncio.sleep(until - time.monotonic())


def writer_for(worker: Worker, task: Task, plan: TablePlan, target: TableSide) -> Writer:
    """Return the kind of writer that the plan's target table needs."""
    return (CounterWriter if plan.target.has_counters else Writer)(worker, task, plan, target)


def _numbers(values: Cells) -> Ints:
    return values.reshape(1)[:, 0].integers().reshape(values.starts.shape)


def _with_numbers(keys: Cells, numbers: Ints) -> Cells:
    data = np.concatenate([keys.data, numbers.astype(">i8").ravel().view(np.uint8)])
    starts = len(keys.data) + 8 * np.arange(numbers.size).reshape(numbers.shape)
    return Cells(data, np.hstack([keys.starts, starts]), np.hstack([keys.lengths, np.full(numbers.shape, 8)]))
