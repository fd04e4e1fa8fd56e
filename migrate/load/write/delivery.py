"""Retrying the statements of a batch until each row has been written, has expired, or is rejected."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from migrate.cluster.retry import REQUEST_FAILURES, TRANSIENT, PrepareError
from migrate.cql.batch import Batch
from migrate.cql.kernels import Bools, Hashes, Ints
from migrate.keyspaces.meter import write_units
from migrate.load.write.sender import Sender, SendResult
from migrate.load.write.stages import Stage
from migrate.state.units import Receipt
from migrate.wire.messages import RequestError

REFUSED = "the target refused it"
_MOST_FAILURES = 12  # of one statement, counting only those at moments when other writes succeed
_MOST_RESTARTS = 200  # of a row with list appends, which starts over whenever one of its many statements fails
_MOST_LATE_ROUNDS = 2


@dataclass
class WriteResult:
    """What became of the rows of a batch, by position. A row in neither `rejected` nor `expired` was written."""

    rejected: dict[int, str] = field(default_factory=dict)
    expired: set[int] = field(default_factory=set)
    receipt: Receipt = field(default_factory=Receipt)

    def arrived(self, batch: Batch) -> Bools:
        """Mark the rows that have not been rejected and have not expired."""
        arrived = np.ones(len(batch), bool)
        arrived[[*self.rejected, *self.expired]] = False
        return arrived

    def note(self, batch: Batch, rows: Ints, sent: SendResult) -> None:
        """Add the counts of one send to the receipt, and name a partition whose limit slowed it down."""
        self.receipt.counts.update(sent.counts)
        if sent.held is not None:
            partition = batch.part.describe(batch.keys.row(rows[sent.held])[: len(batch.part.table.partition_key)])
            self.receipt.add(Receipt(notes=[f"partition {partition} was held to 1,000 write units a second"]))


class Delivery:
    """Sends the stages of one batch in order, and retries the rows that fail. A row has one write in flight at most.

    A row goes on from the statement that failed. A list append cannot be repeated safely, so after a failed one the row
    starts again from its first statement, which empties the list. Each retry has a timestamp one microsecond later,
    because emptying a list does not remove elements that have the same timestamp.
    """

    def __init__(
        self, sender: Sender, batch: Batch, stages: list[Stage], sizes: Ints, written: WriteResult, stamp: float
    ) -> None:
        self._sender = sender
        self._batch = batch
        self._stages = stages
        self._units = _units_by_stage(stages, sizes)
        self._written = written
        self._partitions: Hashes = batch.partitions()
        self._stamps = np.full(len(batch), int(stamp * 1e6))
        self._next_stage = np.zeros(len(batch), np.int64)
        self._first_stage = np.zeros(len(batch), np.int64)
        for number, stage in reversed(list(enumerate(stages))):
            self._first_stage[stage.rows] = number
        self._late: set[int] = set()
        self._late_rounds_left = _MOST_LATE_ROUNDS
        self._failures: Counter[int] = Counter()
        self._restarts: Counter[int] = Counter()
        self._failing_since: dict[int, float] = {}
        self._refused: Counter[int] = Counter()
        self._restarted = np.zeros(len(batch), bool)

    async def run(self, *, suspect: bool) -> None:
        """Send everything, and record the outcome in the `WriteResult`.

        A failure normally counts against a row only while other writes succeed. Rows that are `suspect` may have been
        rejected before, so their failures always count. They may also replace older values, so one that expires on its
        way is still sent. Otherwise the value that it had replaced would stay.
        """
        sender, retries = self._sender, self._sender.retry_policy()
        todo = self._written.arrived(self._batch)
        batched = (
            sender.target.cluster_info.capabilities.writes_per_request > 1 and not self._batch.part.table.has_counters
        )
        costs = zip(self._units, self._stages, strict=True)
        await sender.worker.afford_writes(sum(int(units @ todo[stage.rows]) for units, stage in costs))
        expired_before = self._batch.read_at - 1 if suspect else math.inf
        while todo.any():
            before = sender.accepted
            errors = await self._attempt(todo, batched, expired_before)
            if others_succeed := sender.accepted > before:
                retries.progressed()
            if not batched:  # a batch's error says nothing about any one of its rows
                errors = self._reject_or_keep(errors, row_at_fault=others_succeed or suspect)
            batched = False
            todo = np.zeros(len(todo), bool)
            todo[list(errors)] = True
            self._add_late(todo)
            if transient := next((error for error in errors.values() if error.code in TRANSIENT), None):
                with sender.worker.waiting(f"retrying after {transient.message[:80]}"):
                    await retries.wait(transient)
                if transient.code in REQUEST_FAILURES and not others_succeed:
                    self._add_control_row(todo)
            elif tries := max((self._refused[row] for row in errors), default=0):
                with sender.worker.waiting("retrying writes that the target refused"):
                    await sender.refusals.pause(tries)
            self._stamps += todo

    async def _attempt(self, todo: Bools, batched: bool, expired_before: float) -> dict[int, RequestError]:
        """Send what is left of each row in `todo`, up to its first failure. Returns the errors by row."""
        errors: dict[int, RequestError] = {}
        pending = todo.copy()
        for number, stage in enumerate(self._stages):
            picked = pending[stage.rows] & (self._next_stage[stage.rows] <= number)
            if not picked.any():
                continue
            picks = slice(None) if picked.all() else picked
            rows, expiries = stage.rows[picks], stage.expiries[picks]
            bound = replace(stage.bound[picks], timestamps=self._stamps[rows])
            begins = self._first_stage[rows] == number
            read_at = self._batch.read_at if begins.any() else math.inf  # a row that was begun is always finished
            sent = await self._sender.send(
                bound,
                expiries,
                self._units[number][picks],
                self._partitions[rows],
                read_at=read_at,
                batched=batched,
                expired_before=expired_before,
            )
            self._written.note(self._batch, rows, sent)
            whole_row = begins & (expiries >= self._batch.row_expiries[rows])
            gone = rows[sent.expired][whole_row[sent.expired]]
            self._written.expired.update(gone.tolist())
            pending[gone] = False
            self._late.update(rows[sent.late].tolist())
            for index, error in sent.errors.items():
                row = int(rows[index])
                errors[row] = error
                pending[row] = False
                if number > self._next_stage[row]:
                    self._failures[row] = 0
                self._restarted[row] |= row in stage.appends
                self._next_stage[row] = 0 if row in stage.appends else number
        return errors

    def _reject_or_keep(self, errors: dict[int, RequestError], row_at_fault: bool) -> dict[int, RequestError]:
        """Reject the rows that have been refused, or have failed, often enough and for long enough.

        Returns the others' errors.
        """
        refusals = self._sender.refusals
        now = refusals.clock.monotonic()
        for row, error in errors.items():
            if error.code not in TRANSIENT:
                self._refused[row] += 1
                if refusals.is_final(error, self._refused[row]):
                    self._written.rejected[row] = f"{REFUSED}: {error}"
            elif row_at_fault and error.code in REQUEST_FAILURES and not isinstance(error, PrepareError):
                (self._restarts if self._restarted[row] else self._failures)[row] += 1
                long_enough = now - self._failing_since.setdefault(row, now) >= refusals.failure_seconds
                if long_enough and (self._failures[row] >= _MOST_FAILURES or self._restarts[row] >= _MOST_RESTARTS):
                    self._written.rejected[row] = f"the target kept failing on it: {error}"
        return {row: error for row, error in errors.items() if row not in self._written.rejected}

    def _add_late(self, todo: Bools) -> None:
        """Write again the rows whose TTL began to count late after a slow request, unless the target is always slow."""
        late = list(self._late - self._written.rejected.keys())
        self._late.clear()
        if late and self._late_rounds_left:
            self._late_rounds_left -= 1
            todo[late] = True
            self._next_stage[late] = 0

    def _add_control_row(self, todo: Bools) -> None:
        """Send one written row again, which is harmless, to tell a failing row from a failing target."""
        for row in np.flatnonzero(self._written.arrived(self._batch) & ~todo)[:1]:
            todo[row] = True
            self._next_stage[row] = 0


def _units_by_stage(stages: list[Stage], sizes: Ints) -> list[Ints]:
    """Return the write units of each statement, given the sizes of the finished rows.

    AWS does not document how a partial write is charged, so each statement counts as its whole row. One that adds
    elements to a collection counts as the row that it leaves behind, which lacks those that later statements add.
    """
    units, so_far = [], sizes.copy()
    for stage in reversed(stages):
        if stage.added is None:
            units.append(write_units(sizes[stage.rows]))
        else:
            units.append(write_units(so_far[stage.rows]))
            so_far[stage.rows] -= stage.added
    return units[::-1]
