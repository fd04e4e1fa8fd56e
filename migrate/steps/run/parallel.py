"""`run` with several playbooks. Each gets a thread and its own workers, and all share one budget of write units."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from migrate.cluster.login import Prompt
from migrate.config.change_plan import ChangePlan, load_plan
from migrate.config.playbook import Playbook, Step
from migrate.engines.shared_budget import DemandEstimate, SharedBudget
from migrate.engines.stopping import interrupt_on_signals
from migrate.errors import InputError, MigrateError, StoppedError
from migrate.results.common import StepResult
from migrate.results.run import FailedRun, OnKeyspaceStep, ParallelRunResult, RunResult
from migrate.state.directory import Workspace, state_folder
from migrate.state.live import Progress, read_control
from migrate.steps.context import Migration
from migrate.steps.monitor import Ending
from migrate.steps.run import check_before_running, run_steps
from migrate.steps.run.drift import refuse_drift
from migrate.steps.run.dry_run import dry_runs
from migrate.steps.run.resume import uses_target

_STOPPED = "Stopped. The same command carries on."


def run_in_parallel(
    playbooks: Sequence[Playbook],
    directory: Path | Workspace,
    *,
    write_units: int | None = None,
    at_once: int = 4,
    dry_run: bool = False,
    again: bool = False,
    plan: Path | None = None,
    prompt: Prompt | None = None,
    notify: Callable[[str], None] = lambda _: None,
    watch: Callable[[Progress | None], None] = lambda _: None,
    on_step: OnKeyspaceStep = lambda *_: None,
    monitor: Callable[[Migration], AbstractContextManager[Ending]] | None = None,
) -> ParallelRunResult:
    """A mistake in any playbook stops them all before they start. After that, a failure stops only its own run.

    `monitor` is entered for each migration, and left as soon as that one's run has ended.
    """
    _refuse_repeats(playbooks)
    approved = load_plan(plan) if plan and not dry_run else None
    shared = _SharedState(SharedBudget(write_units) if write_units else None, notify, watch, on_step)
    threads = [_RunThread(shared, playbook, directory, prompt) for playbook in playbooks]
    with interrupt_on_signals(), ExitStack() as stack:
        for thread in threads:
            if monitor:
                thread.ending = stack.enter_context(thread.monitoring).enter_context(monitor(thread.migration))
        migrations = [stack.enter_context(thread.migration) for thread in threads]
        for migration in migrations:
            check_before_running(migration)
        _refuse_shared_tables(migrations)
        if dry_run:
            return ParallelRunResult(list(dry_runs(migrations, plan, on_step, write_units)))
        if approved:
            refuse_drift(approved, migrations, write_units)
        slots = threading.Semaphore(at_once)
        runs = [thread.start(slots, again, approved) for thread in threads]
        try:
            wait(runs)
        except KeyboardInterrupt:
            shared.stop.set()
            with suppress(OSError, SystemExit):  # after a hang-up there is no terminal, and the runs must still end
                notify("Saving each run's work and restoring its capacity. Ctrl-C again stops without that.")
            wait(runs)
        return ParallelRunResult([run.result() for run in runs])


def _refuse_repeats(playbooks: Sequence[Playbook]) -> None:
    first: dict[str, Playbook] = {}
    for playbook in playbooks:
        if playbook.keyspace in first:
            raise InputError(
                f"{first[playbook.keyspace].where()} and {playbook.where()} both move a keyspace called "
                f"{playbook.keyspace}, and would share its saved progress. Run them apart, each with its own --dir."
            )
        first[playbook.keyspace] = playbook


def _refuse_shared_tables(migrations: Sequence[Migration]) -> None:
    first: dict[tuple[str, str], Playbook] = {}
    for migration in migrations:
        playbook = migration.playbook
        for plan in migration.plans if uses_target(playbook) else ():
            other = first.setdefault((migration.target_endpoint.identity, plan.target.full_name), playbook)
            if other is not playbook:
                raise InputError(
                    f"{other.where()} and {playbook.where()} would both fill {plan.target.full_name}, and their rows "
                    "could merge. Give each a target_keyspace of its own."
                )


@dataclass
class _SharedState:
    """What the threads share. They take `lock` to use any of it."""

    budget: SharedBudget | None
    notify: Callable[[str], None]
    watch: Callable[[Progress | None], None]
    on_step: OnKeyspaceStep
    progress: dict[str, Progress] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)
    stop: threading.Event = field(default_factory=threading.Event)


class _RunThread:
    """Runs one playbook. Signals reach only the main thread, so it is stopped through the shared event."""

    def __init__(
        self, shared: _SharedState, playbook: Playbook, directory: Path | Workspace, prompt: Prompt | None
    ) -> None:
        self._shared = shared
        self._name = playbook.keyspace
        self._demand = DemandEstimate()
        self.monitoring, self.ending = ExitStack(), Ending()
        ask = (lambda question: prompt(f"{self._name}: {question}")) if prompt else None
        self.migration = Migration(playbook, directory, ask, self._notify, self._watch, self._budget_share, shared.stop)

    def start(self, slots: threading.Semaphore, again: bool, plan: ChangePlan | None) -> Future[RunResult | FailedRun]:
        """Starts a daemon thread. An executor's thread would keep the process alive after a second Ctrl-C."""
        outcome: Future[RunResult | FailedRun] = Future()

        def run() -> None:
            try:
                with self.monitoring, slots, self.migration:
                    self._stop_if_asked()
                    result = run_steps(self.migration, again, plan, self._on_step, alone=False)
                    self.ending.exit_code = result.exit_code
                outcome.set_result(result)
            except MigrateError as error:
                if not isinstance(error, StoppedError):
                    self._notify(str(error))  # Reported now, since the others may go on for days.
                outcome.set_result(FailedRun(self._name, error))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, daemon=True).start()
        return outcome

    def _stop_if_asked(self) -> None:
        if self._shared.stop.is_set():
            raise StoppedError(_STOPPED)

    def _notify(self, text: str) -> None:
        with self._shared.lock:
            self._shared.notify(f"{self._name}: {text}")

    def _on_step(self, step: Step, result: StepResult) -> None:
        with self._shared.lock:
            self._shared.watch(None)  # or the progress line would be drawn over the result
            self._shared.on_step(step, result, self._name)
        if step is not self.migration.playbook.steps[-1]:
            self._stop_if_asked()

    def _watch(self, progress: Progress | None) -> None:
        shared = self._shared
        with shared.lock:
            if progress:
                shared.progress[self._name] = progress
            else:
                shared.progress.pop(self._name, None)
                if shared.budget:
                    shared.budget.release(self._name)
            shared.watch(_combined(shared.progress) if shared.progress else None)

    def _budget_share(self, progress: Progress) -> float | None:
        if not self._shared.budget:
            return None
        paced = read_control(state_folder(self.migration.directory, self._name)).write_units
        wanted = self._demand(progress, paced or self.migration.playbook.write_units)
        with self._shared.lock:
            return self._shared.budget.ask(self._name, wanted)


def _combined(progress: dict[str, Progress]) -> Progress:
    """Merges the runs' progress into one snapshot, for a single progress line."""
    parts = progress.values()
    left = [each.seconds_left for each in parts if each.seconds_left is not None]
    summed = "rows", "units", "units_done", "rows_per_second", "write_units_per_second", "throttles"
    return Progress(
        ", ".join(f"{name}: {each.activity}" for name, each in sorted(progress.items())),
        share=sum(each.share for each in parts) / len(parts),
        seconds_left=max(left) if len(left) == len(parts) else None,
        held_by=next((each.held_by for each in parts if each.held_by), None),
        **{name: sum(getattr(each, name) for each in parts) for name in summed},
    )
