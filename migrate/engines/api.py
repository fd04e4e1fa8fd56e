"""The interface between the engine and the jobs that it runs.

A step gives the engine a `JobAssignment` for each table, and gets back an `Outcome`. Each worker process starts the
assignment's `Job` with its own `Worker`, and feeds work units to the `Runner` that the job returns.
"""

from __future__ import annotations

import asyncio
import math
from collections import Counter, defaultdict
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from migrate.cluster.info import ClusterInfo
from migrate.cluster.pool import ConnectionPool
from migrate.config.secrets import remember_secrets
from migrate.cql.kernels import Hashes, Ints
from migrate.engines import protocol
from migrate.engines.checkpoints import EncodedFile
from migrate.engines.protocol import MAX_GRANT_UNITS, WorkerConfig
from migrate.engines.rpc import RpcConnection
from migrate.errors import MigrateError
from migrate.plan.table_plan import TablePlan
from migrate.shielding import shielded
from migrate.state.key_numbers import KeyNumbers
from migrate.state.units import Receipt, Task, WorkUnit

# This is enough for one worker to fill a table's default quota when each reply takes 200 ms.
_MAX_WRITE_UNITS_IN_FLIGHT = 2 * MAX_GRANT_UNITS
_OUTAGE_WEIGHT = 4  # so that it shows even if only some of the workers have met it

# Each work unit runs in an asyncio task of its own, and so sees a value of its own.
PAGE_ROW_LIMIT: ContextVar[float] = ContextVar("page_row_limit", default=math.inf)


class Runner(Protocol):
    def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        """Do the unit from its cursor on, and yield a receipt at each point from which it could resume.

        The last receipt says `done`, unless the job means to leave some of the unit for later.
        """


class Job(Protocol):
    """What to do with one table. It must be picklable, because it is sent to the workers."""

    @property
    def plan(self) -> TablePlan: ...

    def start(self, worker: Worker) -> Runner:
        """Each worker calls this once, and then has the runner do several units at a time."""


@dataclass(frozen=True)
class JobAssignment:
    """A job for the unfinished units that the journal holds for `task`. The callbacks run in the coordinator."""

    task: Task
    job: Job
    # The rate at which the search for the table's write capacity starts.
    write_units: float = math.inf
    # Runs in a thread, once for each different text that workers pass to `Worker.request`.
    on_request: Callable[[str], None] | None = None
    # Is given the task's running total whenever that grows. A MigrateError from it ends the task.
    on_receipt: Callable[[Receipt], None] | None = None
    # Runs in a thread before rows are changed, and is told whether any will be saved. Raising prevents the change.
    before_change: Callable[[bool], None] | None = None
    # For a lookup table, the task that scans its base table. Where their units coincide, one scan serves both.
    base_task: Task | None = None
    # If this is false, a unit cannot go on from a cursor, and so is saved whole or not at all.
    resumable: bool = True
    # Answers `Worker.look_up`, in a thread.
    index: KeyNumbers | None = None

    @property
    def needs_local_workers(self) -> bool:
        """Counters do, because the increments of a remote worker that was lost could still arrive at any time."""
        return self.job.plan.source.has_counters or self.job.plan.target.has_counters


@dataclass
class Outcome:
    """How a pass ended. What it achieved is in the journal."""

    errors: dict[Task, list[MigrateError]] = field(default_factory=lambda: defaultdict(list))
    with_unsaved_writes: set[Task] = field(default_factory=set)  # may have sent writes that no saved receipt covers
    interrupted: bool = False  # the user asked to stop
    fatal: Exception | None = None  # the first error that ended the whole pass

    @property
    def stopping(self) -> bool:
        return self.interrupted or self.fatal is not None

    def end_with(self, error: Exception) -> None:
        """Stop the pass once the work in flight has been saved."""
        self.fatal = self.fatal or error


class Worker:
    """What a job may ask of the worker process that runs it.

    A job must get permission before each read and each write. That is how the rate limits and a pause hold over all
    workers, and why a worker that has lost its coordinator sends nothing more.
    """

    def __init__(self, coordinator: RpcConnection, config: WorkerConfig) -> None:
        self.config = config
        self.waits: Counter[str] = Counter()  # how many units are waiting, by the reason
        self.source_rows_per_second = config.rows_per_second or math.inf  # as of the last permission to read
        self._coordinator = coordinator
        self._pools: dict[ClusterInfo, ConnectionPool] = {}
        self._units_in_flight = 0
        self._units_released = asyncio.Event()

    @property
    def page_row_limit(self) -> float:
        """The most rows that `max_cost` allows in the page that the calling unit is about to read."""
        return PAGE_ROW_LIMIT.get()

    @property
    def outage(self) -> str | None:
        """What is wrong with either cluster at this moment, if anything. The words name no row."""
        return next(filter(None, (pool.outage for pool in self._pools.values())), None)

    @property
    def reasons_to_wait(self) -> Counter[str]:
        """`waits`, except during an outage. Then the units that wait for a turn are only queued behind it."""
        outage = self.outage
        return Counter({outage: _OUTAGE_WEIGHT * max(self.waits.total(), 1)}) if outage else +self.waits

    def pool(self, cluster_info: ClusterInfo) -> ConnectionPool:
        """Return the connections to that cluster, which all of this worker's jobs share."""
        if cluster_info not in self._pools:
            remember_secrets(cluster_info.login.password)  # so that messages hide it, wherever it came from
            self._pools[cluster_info] = ConnectionPool(cluster_info, self.config.retry_seconds)
        return self._pools[cluster_info]

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()

    @contextmanager
    def waiting(self, reason: str) -> Iterator[None]:
        """Say what the calling unit is waiting for. The progress line shows the commonest reason."""
        self.waits[reason] += 1
        try:
            yield
        finally:
            self.waits[reason] -= 1

    @asynccontextmanager
    async def reading(
        self, rows: int, *, source: bool, what: str | None = None, is_page: bool = False
    ) -> AsyncIterator[None]:
        """Wait until the playbook's `source_limits` allow a read of this many rows, which the block then makes.

        If it `is_page`, the block must hold it to the `largest_page` of `source_rows_per_second`.
        """
        what = what or ("source reads" if source else "target reads")
        limited = source and self.source_rows_per_second < math.inf
        permission = asyncio.ensure_future(self._coordinator.call(protocol.BEGIN_READ, rows, source, is_page))
        try:
            with self.waiting("source_limits" if limited else what):
                self.source_rows_per_second = await shielded(permission) or math.inf
            with self.waiting(what):
                yield
        finally:  # a read that is cancelled while it waits is still given its turn, and must hand that back
            permission.add_done_callback(lambda _: self._coordinator.notify(protocol.END_READ, source))

    async def pay_for_reads(self, units: int) -> None:
        """Report the read units that a read has used, and wait until the budget has covered them.

        The cost of a read is known only afterwards, so the budget can only hold back the next one.
        """
        if self.config.read_units:
            with self.waiting("the read-unit budget"):
                await self._coordinator.call(protocol.PAY_FOR_READS, units)

    async def afford_writes(self, units: int) -> None:
        """Raise PausedError if these write units would go past `max_cost`. Call it before any of them is sent."""
        if self.config.cost_limited and units:
            await self._coordinator.call(protocol.AFFORD_WRITES, units)

    async def acquire_write_units(self, table: str, units: int, accepted: int, throttled: int) -> int:
        """Wait for permission to send this many write units, and return how many to ask for next time.

        `accepted` and `throttled` count the replies since the last call. `release_write_units` must follow.
        """
        with self.waiting("target replies"):
            while self._units_in_flight and self._units_in_flight + units > _MAX_WRITE_UNITS_IN_FLIGHT:
                self._units_released.clear()
                await self._units_released.wait()
        self._units_in_flight += units
        return await self._coordinator.call(protocol.ACQUIRE_WRITE_UNITS, table, units, accepted, throttled)

    def release_write_units(self, units: int) -> None:
        """Report that these write units have been answered, or will not be sent after all."""
        self._units_in_flight -= units
        self._units_released.set()

    async def request(self, task: Task, what: str) -> None:
        """Have the coordinator run the assignment's `on_request`, and wait until it has."""
        with self.waiting(what):
            await self._coordinator.call(protocol.REQUEST, task, what)

    async def check_before_change(self, task: Task, saving: bool) -> None:
        """Have the coordinator run the assignment's `before_change`, which raises if rows must not be changed."""
        await self._coordinator.call(protocol.CHECK_BEFORE_CHANGE, task, saving)

    async def look_up(self, task: Task, hashes: Hashes) -> tuple[Ints, Ints]:
        """Have the coordinator look up keys, by their hashes, in the assignment's `index`."""
        return await self._coordinator.call(protocol.LOOK_UP, task, hashes)

    async def save_now(self, task: Task, kind: str, rows: pa.Table) -> None:
        """Have the coordinator save these rows at once, and not with the next checkpoint."""
        await self._coordinator.call(protocol.SAVE_NOW, EncodedFile.of(task, kind, rows))
