"""What a step calls to run passes on a set of workers.

Twice a second during a pass, the engine shows the progress and checks whether to pause, change the rate or stop.
"""

from __future__ import annotations

import asyncio
import os
import socket
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, TypeVar

import uvloop

from migrate.clock import SYSTEM_CLOCK, Clock, step_warning
from migrate.config.choices import EngineName
from migrate.config.playbook import Playbook
from migrate.engines.api import JobAssignment, Outcome
from migrate.engines.coordinator.coordinator import Coordinator
from migrate.engines.coordinator.supervisor import WorkerSupervisor
from migrate.engines.cost_limit import CostLimiter
from migrate.engines.hooks import EngineHooks
from migrate.engines.local import local_workers
from migrate.engines.protocol import WorkerConfig
from migrate.engines.rpc import RpcConnection
from migrate.engines.stopping import call_on_signals
from migrate.errors import IncompleteError, MigrateError, PreemptedError, StoppedError
from migrate.state import live
from migrate.state.counts import Count, Counts
from migrate.state.journal import Journal
from migrate.state.live import Progress

if TYPE_CHECKING:
    from migrate.engines.remote.parts import PartWork
    from migrate.engines.remote.workers import RemoteWorkers

_Result = TypeVar("_Result")

_DEFAULT_WORKERS = 4
_TICK_SECONDS = 0.5
_STOPPED = "Stopped. Progress is saved: run the same command to carry on."


@contextmanager
def open_engine(
    playbook: Playbook, journal: Journal, modules: Sequence[str], hooks: EngineHooks, clock: Clock = SYSTEM_CLOCK
) -> Iterator[Engine]:
    """Start the workers, and stop them when the block ends.

    `modules` are the modules that define the jobs. The workers import them while the caller gets ready.
    """
    on_spark, scans = playbook.engine is EngineName.SPARK, playbook.source_limits.concurrent_scans
    default = min(os.cpu_count() or 1, _DEFAULT_WORKERS)
    local_count = min(default if on_spark else playbook.workers or default, playbook.workers or scans, scans)
    remote = _spark_workers(playbook.workers or scans, modules, clock) if on_spark else None
    live.remove_live_files(journal.folder)
    with ExitStack() as stack:
        start_local = cache(lambda: stack.enter_context(local_workers(local_count, modules)))
        if not on_spark:  # with Spark, local workers start only once a pass has counter tables
            start_local()
        runner = stack.enter_context(asyncio.Runner(loop_factory=uvloop.new_event_loop))
        engine = Engine(playbook, journal, hooks, start_local, remote, runner, clock)
        try:
            yield engine
        finally:
            runner.run(engine.close())
            live.remove_live_files(journal.folder)


def _spark_workers(count: int, modules: Sequence[str], clock: Clock) -> RemoteWorkers:
    # These are imported only here, so that a local run does not pay for loading `cryptography`.
    from migrate.engines.remote.spark import Spark
    from migrate.engines.remote.workers import RemoteWorkers

    return RemoteWorkers(Spark(), count, modules, clock)


class Engine:
    """Runs passes, one at a time. Get one from `open_engine`."""

    def __init__(
        self,
        playbook: Playbook,
        journal: Journal,
        hooks: EngineHooks,
        start_local: Callable[[], list[socket.socket]],
        remote: RemoteWorkers | None,
        runner: asyncio.Runner,
        clock: Clock,
    ) -> None:
        self.journal = journal
        self._playbook = playbook
        self._hooks = hooks
        self._start_local = start_local
        self._remote = remote
        self._runner = runner
        self._clock = clock
        self._other_usage: Callable[[], Counts] = Counter
        self._local: dict[RpcConnection, asyncio.Task[None]] = {}  # each with the task that serves it

    def run(
        self, activity: str, assignments: Sequence[JobAssignment], then: Callable[[Outcome], None] | None = None
    ) -> Outcome:
        """Do every unfinished unit of the assignments. `activity` names the pass on the progress line.

        An error that concerns one table is returned in the outcome. An error that ends the whole pass, or a request to
        stop, is raised, but only after the receipts have been saved and `then` has been given the outcome.
        """
        try:
            outcome = self._runner.run(self._run(activity, assignments))
        finally:
            self._end_pass()
        if then:
            then(outcome)
        if outcome.interrupted:
            raise StoppedError(_STOPPED)
        if isinstance(outcome.fatal, MigrateError):
            raise type(outcome.fatal)(f"{outcome.fatal} Progress is saved, and the same command carries on.")
        if outcome.fatal:
            raise outcome.fatal
        return outcome

    @property
    def executor_slots(self) -> int:
        """How many tasks Spark is expected to run at once. It is 0 unless the workspace is in S3, for all to share."""
        return self._remote.count if self._remote and self.journal.workspace.mirror else 0

    def run_on_executors(self, activity: str, work: PartWork[_Result], count: int) -> list[_Result]:
        """Run `count` parts of the work as a Spark job, while showing progress and obeying a request to stop."""

        async def run() -> list[_Result]:
            assert self._remote
            job = asyncio.create_task(self._remote.run_parts(work, count, self.journal.s3_access))
            try:
                while not job.done():
                    self._show_and_obey(Progress(f"{activity} on Spark"))
                    await asyncio.wait([job], timeout=_TICK_SECONDS)
                return job.result()
            finally:
                job.cancel()

        try:
            return self._runner.run(run())
        finally:
            self._end_pass()

    def wait(self, activity: str, until: float) -> None:
        """Wait between passes until that Unix time, while showing progress and obeying a request to stop."""
        self._wait(lambda: Progress(activity, seconds_left=left) if (left := until - self._clock.now()) > 0 else None)

    def wait_while(self, activity: Callable[[], str | None]) -> None:
        """Wait in the same way for as long as `activity` returns what is being waited for."""
        self._wait(lambda: Progress(words) if (words := activity()) else None)

    @contextmanager
    def alongside(self, usage: Callable[[], Counts]) -> Iterator[None]:
        """Share the budgets with work that is not the engine's, for the length of the block.

        `usage` is called twice a second, and returns that work's counts since the last call. A pass gets only what is
        left of each budget. A MigrateError from it ends the pass or the wait.
        """
        self._other_usage = usage
        try:
            yield
        finally:
            self._other_usage = Counter

    def _wait(self, waiting: Callable[[], Progress | None]) -> None:
        try:
            while progress := waiting():
                self._show_and_obey(progress)
                self._clock.sleep(min(progress.seconds_left or _TICK_SECONDS, _TICK_SECONDS))
        finally:
            self._end_pass()

    def _show_and_obey(self, progress: Progress) -> None:
        """What is done twice a second between passes."""
        self._show(progress)
        if self._hooks.stop.is_set():
            raise StoppedError(_STOPPED)
        if live.read_control(self.journal.folder).step_aside:
            raise PreemptedError
        self._take_other_usage()

    def _take_other_usage(self) -> Counts:
        used = self._other_usage()
        if self._hooks.spending and used:
            self._hooks.spending.add(used[Count.WRITE_UNITS], used[Count.READ_UNITS])
        return used

    async def close(self) -> None:
        for connection in self._local:
            connection.close()
        await asyncio.gather(*self._local.values())
        if self._remote:
            await self._remote.close()

    async def _run(self, activity: str, assignments: Sequence[JobAssignment]) -> Outcome:
        playbook, spending = self._playbook, self._hooks.spending
        limiter = CostLimiter(spending, self._clock) if spending and spending.limit else None
        coordinator = Coordinator(self.journal, activity, assignments, playbook, limiter, self._clock)
        if coordinator.queue.is_empty:
            return coordinator.finish()
        self.journal.persist()  # what the step has recorded about this pass must survive a crash during it
        if not self._local and coordinator.has_work(remote=False):
            for each in self._start_local():
                connection = await RpcConnection.over(each, self._clock)
                self._local[connection] = asyncio.create_task(connection.serve())
        config = replace(
            WorkerConfig.of(playbook),
            unresumable=frozenset(each.task for each in assignments if not each.resumable),
            cost_limited=limiter is not None,
        )
        supervisor = WorkerSupervisor(coordinator, [each.job for each in assignments], config, self._clock)
        loop = asyncio.get_running_loop()
        with (
            closing(supervisor),
            call_on_signals(lambda: loop.call_soon_threadsafe(self._on_signal, coordinator.outcome)),
        ):
            self._tick(coordinator, supervisor)
            supervisor.start_local(self._local)
            while not supervisor.finished:
                if self._remote:
                    await supervisor.update_remote(self._remote)
                await supervisor.wait(_TICK_SECONDS)
                self._tick(coordinator, supervisor)
        return coordinator.finish()

    def _on_signal(self, outcome: Outcome) -> None:
        """The first signal lets the pages in flight finish.

        The second disconnects the workers. That is just as safe, but more work is repeated on resuming.
        """
        if outcome.interrupted:
            for connection in [*self._local, *(self._remote.connections if self._remote else ())]:
                connection.close()
        outcome.interrupted = True

    def _tick(self, coordinator: Coordinator, supervisor: WorkerSupervisor) -> None:
        outcome, progress = coordinator.outcome, coordinator.progress()
        if supervisor.held_by and not outcome.stopping:
            progress = replace(progress, held_by=supervisor.held_by)
        self._show(progress)
        outcome.interrupted |= self._hooks.stop.is_set()
        if warning := step_warning():
            outcome.end_with(IncompleteError(warning))
        self._count_cost(progress, outcome)
        try:
            coordinator.limits.charge(self._take_other_usage())
        except MigrateError as error:
            outcome.end_with(error)
        control = live.read_control(self.journal.folder)
        if control.step_aside:
            outcome.end_with(PreemptedError())
        coordinator.limits.set_write_budget(control.write_units, self._hooks.budget_share(progress))
        coordinator.limits.set_source_limits(control)
        coordinator.limits.set_paused(control.paused and not outcome.stopping)

    def _count_cost(self, progress: Progress, outcome: Outcome) -> None:
        """Provisioned capacity is paid for by the hour, so the limit can be reached while no page is being written."""
        if not (spending := self._hooks.spending):
            return
        try:
            spending.record(progress)
        except MigrateError as error:
            outcome.end_with(error)
        unfinished = progress.units_done < progress.units and not outcome.stopping
        if spending.limit and unfinished and spending.dollars_left(progress.write_units, progress.read_units) <= 0:
            outcome.end_with(spending.limit_reached_error())

    def _end_pass(self) -> None:
        self._hooks.watch(None)
        if self._hooks.spending:
            self._hooks.spending.end_pass()
        self._publish(Progress("working on what has been read"))

    def _show(self, progress: Progress) -> None:
        self._hooks.watch(progress)
        self._publish(progress)

    def _publish(self, progress: Progress) -> None:
        """Write the progress where `status` in another terminal finds it."""
        with suppress(MigrateError):  # if the disk is full, the next checkpoint reports it
            live.write_live_file(self.journal.folder, progress)
