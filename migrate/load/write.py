"""Writing a batch so that each row either arrives, has expired, or is rejected with a reason."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from migrate.cluster.retry import FAILURES, PASSING, Patience
from migrate.cql.batch import Batch, Part
from migrate.cql.kernels import Bools, Hashes, Ints
from migrate.engines.worker import Worker
from migrate.errors import IncompleteError
from migrate.keyspaces import limits
from migrate.keyspaces.meter import write_units
from migrate.keyspaces.row_limits import encoded_sizes, past_limits
from migrate.load.send import Sender, Sent
from migrate.load.side import Side
from migrate.load.stages import Stage, Stager
from migrate.load.statements import Templates
from migrate.plan.table_plan import TablePlan
from migrate.state.units import Receipt, Task
from migrate.wire.messages import RequestError

ENABLE_TTL = "TTL to be turned on"
_MOST_STRIKES = 12  # failures of one row at moments when others succeed
_MOST_RESTARTS = 200  # of a row whose list takes so many statements that one of them always fails
_WHOLESALE = 20  # this many rows refused, and none taken, is a fault of the table


@dataclass
class Written:
    """What became of a batch's rows. Those in neither `rejected` nor `expired` were written."""

    rejected: dict[int, str] = field(default_factory=dict)
    expired: set[int] = field(default_factory=set)
    receipt: Receipt = field(default_factory=Receipt)

    def arrived(self, batch: Batch) -> Bools:
        arrived = np.ones(len(batch), bool)
        arrived[[*self.rejected, *self.expired]] = False
        return arrived

    def note(self, batch: Batch, rows: Ints, sent: Sent) -> None:
        self.receipt.counts.update(sent.counts)
        if sent.held is not None:
            partition = batch.part.describe(batch.keys.row(rows[sent.held])[: len(batch.part.table.partition_key)])
            self.receipt.add(Receipt(notes=[f"partition {partition} was held to 1,000 write units a second"]))


class Writer:
    def __init__(self, worker: Worker, task: Task, plan: TablePlan, target: Side) -> None:
        self._worker = worker
        self._task = task
        self._plan = plan
        self._target = target
        self._sender = Sender(worker, target, task.table)
        self._ttl_enabled = target.ttl_enabled and not plan.target.has_counters
        self._stagers: dict[tuple[bool, bool], Stager] = {}

    async def write(self, batch: Batch, chosen: Bools | None = None) -> Written:
        """`chosen` are the values to write, where a null clears its cell. By default nulls are left out."""
        if not self._ttl_enabled and batch.expiring.any():
            await self._worker.request(self._task, ENABLE_TTL)
            self._ttl_enabled = True
        units, written = self._screen(batch)
        stages = self._stager(batch.part).stages(batch, batch.values.present if chosen is None else chosen)
        await _Delivery(self, batch, stages, units, written).run()
        return written

    async def delete(self, batch: Batch) -> Written:
        written = Written()
        units = write_units(encoded_sizes(self._plan.meter, batch))
        await _Delivery(self, batch, self._stager(batch.part).deletion(batch.keys), units, written).run()
        return written

    def _screen(self, batch: Batch) -> tuple[Ints, Written]:
        """Each row's write units, and the rows that cannot be held. How a partial write is charged is not
        documented, so each statement counts as its whole row."""
        written = Written()
        sizes = encoded_sizes(self._plan.meter, batch)
        if self._target.site.capabilities.limited:
            written.rejected = past_limits(self._plan.meter, batch, sizes, self._ttl_enabled)
        for row in np.flatnonzero(~batch.keys.present.all(axis=1)).tolist():
            written.rejected[row] = "part of the primary key is null, which only a COMPACT STORAGE table can hold"
        return write_units(sizes), written

    def _stager(self, part: Part) -> Stager:
        key = part.static, self._ttl_enabled
        if key not in self._stagers:
            # The lower of the service's two limits, because another worker may turn TTL on at any moment.
            most = limits.COLUMNS_PER_WRITE_WITH_TTL if self._target.site.capabilities.limited else None
            self._stagers[key] = Stager(Templates(part, self._ttl_enabled, self._plan.client_timestamps), most)
        return self._stagers[key]

    def _patience(self) -> Patience:
        return Patience(f"write to {self._target.label}", self._worker.orders.retry_seconds)


class _Delivery:
    """Sends stages in order, one write in flight for each row, until none is left to retry.

    A row goes on from the statement that failed. After a list append it starts again from its INSERT, which empties
    the list. Each retry is stamped a microsecond later, or the INSERT would add to the list of the try before.
    """

    def __init__(self, writer: Writer, batch: Batch, stages: list[Stage], units: Ints, written: Written) -> None:
        self._writer = writer
        self._batch = batch
        self._stages = stages
        self._units = units
        self._written = written
        self._partitions: Hashes = batch.partitions()
        # Stamped before the read, so that whatever the application has written or deleted since then wins.
        self._stamps = np.full(len(batch), int((batch.read_at - writer._plan.settle_seconds) * 1e6))
        self._next_stage = np.zeros(len(batch), np.int64)
        self._strikes: Counter[int] = Counter()
        self._restarts: Counter[int] = Counter()

    async def run(self) -> None:
        sender, patience = self._writer._sender, self._writer._patience()
        todo = self._written.arrived(self._batch)
        batched = (
            self._writer._target.site.capabilities.writes_per_request > 1 and not self._batch.part.table.has_counters
        )
        while todo.any():
            before = sender.accepted
            errors = await self._attempt(todo, batched)
            if others_succeed := sender.accepted > before:
                patience.progressed()
            if not batched:  # a batch's error says nothing about any one of its rows
                errors = self._without_hopeless(errors, others_succeed)
            batched = False
            todo = np.zeros(len(todo), bool)
            todo[list(errors)] = True
            if passing := next((error for error in errors.values() if error.code in PASSING), None):
                with self._writer._worker.waiting(f"retrying after {passing.message[:80]}"):
                    await patience.wait(passing)
                if passing.code in FAILURES and not others_succeed:
                    self._add_witness(todo)
            self._stamps += todo

    async def _attempt(self, todo: Bools, batched: bool) -> dict[int, RequestError]:
        errors: dict[int, RequestError] = {}
        going = todo.copy()
        for number, stage in enumerate(self._stages):
            picked = going[stage.rows] & (self._next_stage[stage.rows] <= number)
            if not picked.any():
                continue
            picks = slice(None) if picked.all() else picked
            rows, expiries = stage.rows[picks], stage.expiries[picks]
            bound = replace(stage.bound[picks], timestamps=self._stamps[rows])
            sent = await self._writer._sender.send(
                bound, expiries, self._units[rows], self._partitions[rows], batched=batched
            )
            self._written.note(self._batch, rows, sent)
            if number == 0:
                self._written.expired.update(rows[sent.expired].tolist())
                going[rows[sent.expired]] = False
            for index, error in sent.errors.items():
                row = int(rows[index])
                errors[row] = error
                going[row] = False
                self._next_stage[row] = 0 if row in stage.appends else number
                self._restarts[row] += row in stage.appends
        return errors

    def _without_hopeless(self, errors: dict[int, RequestError], others_succeed: bool) -> dict[int, RequestError]:
        refused = [error for error in errors.values() if error.code not in PASSING]
        if len(refused) == len(self._batch) >= _WHOLESALE:
            raise IncompleteError(f"{self._writer._target.label} refuses every write: {refused[0]}")
        for row, error in errors.items():
            self._strikes[row] += others_succeed and error.code in FAILURES and not self._restarts[row]
            if error.code not in PASSING:
                self._written.rejected[row] = f"the target refused it: {error}"
            elif self._strikes[row] >= _MOST_STRIKES or self._restarts[row] >= _MOST_RESTARTS:
                self._written.rejected[row] = f"the target kept failing on it while it took other rows: {error}"
        return {row: error for row, error in errors.items() if row not in self._written.rejected}

    def _add_witness(self, todo: Bools) -> None:
        """Send one delivered row again, which is harmless, to tell a failing row from a failing target."""
        for row in np.flatnonzero(self._written.arrived(self._batch) & ~todo)[:1]:
            todo[row] = True
            self._next_stage[row] = 0
