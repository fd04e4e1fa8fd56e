"""The state of one pass, and what happens to it when a unit begins, reports progress, fails or is lost."""

import asyncio
import pickle
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.cluster.retry import OutageError, RangeError, UnreadableRowsError
from migrate.cluster.ring import TokenRange
from migrate.config.choices import EngineName
from migrate.config.playbook import Playbook
from migrate.cql.kernels import Hashes, Ints
from migrate.engines.api import JobAssignment, Outcome
from migrate.engines.background import in_background
from migrate.engines.checkpoints import CheckpointWriter
from migrate.engines.coordinator.limits import PassLimits
from migrate.engines.coordinator.progress import ProgressTracker
from migrate.engines.coordinator.work_queue import WorkQueue
from migrate.engines.cost_limit import CostLimiter
from migrate.engines.protocol import HeartbeatReply, UnitOfJob
from migrate.errors import IncompleteError, MigrateError
from migrate.shielding import shielded
from migrate.state import parquet
from migrate.state.counts import Counts
from migrate.state.journal import Journal
from migrate.state.live import Progress
from migrate.state.units import Cursor, KeyList, Receipt, Task, WorkUnit

_MAX_FAILED_UNITS = 16  # beyond this the whole table is in trouble, and trying each of its ranges would take hours
_MAX_LOST_WORKERS = 5  # that held the same unit at the same cursor


class Coordinator:
    def __init__(
        self,
        journal: Journal,
        activity: str,
        assignments: Sequence[JobAssignment],
        playbook: Playbook,
        cost_limiter: CostLimiter | None = None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._journal = journal
        self._assignments = {each.task: each for each in assignments}
        self._cost_limiter = cost_limiter
        units = [pair for task in self._assignments for pair in journal.units(task)]
        base_tasks = {each.task: each.base_task for each in assignments if each.base_task}
        unresumable = {unit.id for unit, _ in units if not self._assignments[unit.task].resumable}
        on_spark = playbook.engine is EngineName.SPARK

        self.outcome = Outcome()
        self.queue = WorkQueue((unit for unit, receipt in units if not receipt.done), base_tasks)
        self.limits = PassLimits(playbook, {each.task.table: each.write_units for each in assignments}, clock)
        self.checkpoints = CheckpointWriter(journal, unresumable)
        self._tracker = ProgressTracker(activity, units, clock)
        self._remote_tasks = {each.task for each in assignments if on_spark and not each.needs_local_workers}
        self._pickled_jobs: dict[Task, bytes] = {}
        self._lost_workers: Counter[tuple[int, Cursor | None]] = Counter()
        self._requests: dict[Task, dict[str, asyncio.Future[None]]] = defaultdict(dict)

    def has_work(self, remote: bool) -> bool:
        """Whether a unit is waiting for a worker on another machine, or else for one on this machine."""
        return bool(self._waiting_tasks(remote))

    def progress(self) -> Progress:
        stopping = "saving the work in flight; Ctrl-C again stops at once" if self.outcome.interrupted else None
        return self._tracker.snapshot(stopping or self.limits.held_by)

    def finish(self) -> Outcome:
        self.outcome.with_unsaved_writes |= self.queue.running_tasks
        return self.outcome

    def next_unit(self, *, remote: bool) -> UnitOfJob | None:
        if not (tasks := self._waiting_tasks(remote)):
            return None
        unit = self.queue.take(tasks)
        if isinstance(unit.work, KeyList):  # the worker may be unable to open the file
            unit = replace(unit, work=replace(unit.work, entries=parquet.read_key_list(unit.work)))
        if unit.task not in self._pickled_jobs:
            self._pickled_jobs[unit.task] = pickle.dumps(self._assignments[unit.task].job)
        return UnitOfJob(unit, self._pickled_jobs[unit.task])

    def end_unit(self, unit_id: int, error: Exception | None) -> None:
        unit = self.queue.end(unit_id)
        if self._cost_limiter:
            self._cost_limiter.release(unit_id)
        if isinstance(error, RangeError) and isinstance(unit.work, TokenRange):
            error = type(error)(f"Token range {unit.work}: {error}")
        if error:
            for each in (unit, *unit.lookups):
                self.outcome.with_unsaved_writes.add(each.task)
                self._fail(each.task, error)

    async def heartbeat(self, receipts: dict[int, Receipt], waits: Counter[str]) -> HeartbeatReply:
        self._tracker.add_waits(waits)
        for unit_id, receipt in receipts.items():
            task = self._tracker.add(unit_id, receipt)
            try:
                if check := self._assignments[task].on_receipt:
                    check(self._tracker.totals[task])
            except MigrateError as error:
                self._fail(task, error)
        return HeartbeatReply(self.outcome.stopping, self.queue.abandoned)

    async def acquire_write_units(self, table: str, units: int, accepted: int, throttled: int) -> int:
        next_grant = await self.limits.acquire_write_units(table, units, accepted, throttled)
        self._journal.check_writable()  # nothing may be written that the journal could not record
        return next_grant

    async def begin_page(self, unit_id: int) -> int:
        limiter = self._cost_limiter
        assert limiter
        task = self.queue.handed_out(unit_id).task
        rows = await limiter.reserve(unit_id, task, lambda: unit_id in self.queue.running and not self.outcome.stopping)
        if not rows and limiter.exhausted:
            self.outcome.end_with(limiter.spending.limit_reached_error())
        return rows

    async def afford_writes(self, units: int) -> None:
        assert self._cost_limiter
        if not self._cost_limiter.afford_writes(units):
            self.outcome.end_with(error := self._cost_limiter.spending.limit_reached_error())
            raise error

    async def end_page(self, unit_id: int, counts: Counts) -> None:
        assert self._cost_limiter
        self._cost_limiter.pay(unit_id, self.queue.handed_out(unit_id).task, counts)

    async def request(self, task: Task, what: str) -> None:
        """Run the assignment's `on_request` once, however many workers ask, and have each of them wait for it."""
        handler = self._assignments[task].on_request
        assert handler
        if what not in self._requests[task]:
            self._requests[task][what] = in_background(lambda: handler(what))
        await shielded(self._requests[task][what])

    async def check_before_change(self, task: Task, saving: bool) -> None:
        check = self._assignments[task].before_change
        assert check
        await in_background(lambda: check(saving))

    async def look_up(self, task: Task, hashes: Hashes) -> tuple[Ints, Ints]:
        index = self._assignments[task].index
        assert index
        return await in_background(lambda: index.look_up(hashes))

    def abort(self, error: Exception) -> None:
        """End the pass because a worker has failed, and has taken with it whatever it had not saved."""
        self.outcome.end_with(error)
        self.outcome.with_unsaved_writes |= self.queue.running_tasks

    def requeue(self, unit_ids: Iterable[int]) -> None:
        """Take back the units of a lost worker, which can send no more. Each goes on from its last checkpoint."""
        unfinished = []
        for unit_id in unit_ids:
            if unit_id in self.queue.running:
                self.end_unit(unit_id, None)
            unit = self.queue.handed_out(unit_id)
            for each in (unit, *unit.lookups):
                if not (saved := self._journal.receipt(each.id)).done:
                    unfinished.append(self._rewind(each, saved))
        self.queue.put_back(unfinished)

    def _rewind(self, unit: WorkUnit, saved: Receipt) -> WorkUnit:
        """Forget what was reported of the unit after its last checkpoint, and return it as it stood then."""
        self.outcome.with_unsaved_writes.add(unit.task)
        self.checkpoints.discard(unit.id)
        self._tracker.rewind(unit.id, saved)
        self._lost_workers[unit.id, saved.cursor] += 1
        if self._lost_workers[unit.id, saved.cursor] == _MAX_LOST_WORKERS:
            self.outcome.end_with(
                IncompleteError(
                    f"{_MAX_LOST_WORKERS} workers in a row were lost at the same place in {unit.task.table}. The "
                    "executors' logs have the cause, which is often too little spark.executor.memoryOverhead."
                )
            )
        return replace(unit, cursor=saved.cursor, lookups=())

    def _waiting_tasks(self, remote: bool) -> list[Task]:
        if self.outcome.stopping:
            return []
        return [task for task in self.queue.waiting_tasks if remote == (task in self._remote_tasks)]

    def _fail(self, task: Task, error: Exception) -> None:
        """An outage or a bug ends the pass. A RangeError ends only its unit, and any other error ends its task."""
        if isinstance(error, OutageError) or not isinstance(error, MigrateError):
            self.outcome.end_with(error)
            return
        errors = self.outcome.errors[task]
        if str(error) not in map(str, errors):
            errors.append(error)
        failed_units = sum(not isinstance(each, UnreadableRowsError) for each in errors)
        if not isinstance(error, RangeError) or failed_units >= _MAX_FAILED_UNITS:
            for lookup_task in self.queue.abandon(task):
                self.outcome.errors[lookup_task].append(error)
