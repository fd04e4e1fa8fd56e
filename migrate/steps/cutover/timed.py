"""`cutover --within`: runs the write freeze itself, through the playbook's hooks, and gives up at a deadline."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Protocol

from migrate import clock
from migrate.config.hooks import Hook
from migrate.config.playbook import Playbook
from migrate.engines.stopping import call_on_signals, interrupt_on_signals
from migrate.errors import IncompleteError, InputError
from migrate.report.html.cutover_page import render_cutover
from migrate.results.cutover import CutoverResult, TimedFreeze
from migrate.results.verify import VerifyResult
from migrate.state.files import atomic_write, dated_file
from migrate.state.following import Freeze, FreezeStage, read_freeze, save_freeze
from migrate.state.journal import Journal
from migrate.steps.context import Migration
from migrate.steps.shared.freeze import end_freeze, run_freeze_hook
from migrate.verify.options import VerifyOptions

# Is given a request to a person, and returns once that person says that it is done.
Confirm = Callable[[str], object]


class Route(Protocol):
    """A way to prove during a freeze that the two sides are equal. Its obstacles are sentences that name no row."""

    tables: list[str]
    followed: list[str]  # the tables that a feed is read for, if any
    backwards: bool

    def prepare(self, seconds: float) -> tuple[float | None, list[str]]:
        """Get as close as possible while writes go on. Returns the predicted freeze, and the obstacles known so far."""

    def prove(self, deadline: float, timeline: "Timeline") -> list[str]:
        """Return the obstacles to a go, now that writes have been stopped. It may give up at the deadline."""

    def record(self) -> None:
        """Record the go."""

    def verification(self) -> VerifyResult: ...


@dataclass
class Timeline:
    """What has happened during a freeze, each with the seconds since it began."""

    began_at: float = field(default_factory=clock.now)
    steps: list[tuple[str, float]] = field(default_factory=list)

    def add(self, what: str) -> None:
        self.steps.append((what, clock.now() - self.began_at))


def check_hooks(playbook: Playbook) -> None:
    if playbook.hooks.freeze and not playbook.hooks.unfreeze:
        raise InputError(
            f"{playbook.where('hooks')} has `freeze` but no `unfreeze`, so a no-go would leave the application "
            "stopped. Add one. Nothing was stopped."
        )


@interrupt_on_signals()
def timed_cutover(
    migration: Migration, journal: Journal, route: Route, seconds: float, *, dry_run: bool, confirm: Confirm | None
) -> CutoverResult:
    """With `dry_run`, writes are stopped and everything is checked, but the freeze then ends as after a no-go."""
    if earlier := read_freeze(journal):
        raise InputError(f"Nothing was stopped, because an earlier freeze has not ended. {earlier.advice(journal)}")
    predicted, obstacles = route.prepare(seconds)
    if predicted is not None and predicted > seconds and not obstacles:
        faster = f", or run `follow{' --reverse' * route.backwards}` first, which needs seconds"
        advice = "Give a longer --within" + ("" if route.followed else faster)
        obstacles = [f"The freeze should take {predicted:.1f} s, which is more than {seconds:g} s. {advice}"]
    timing = TimedFreeze(seconds, predicted, bool(route.followed), clock.now())
    if not obstacles:
        obstacles, timing = _Freezer(migration, journal, route, timing).run(dry_run=dry_run, confirm=confirm)
    frozen_for = timing.steps[-1][1] if timing.steps else 0
    result = CutoverResult(route.verification(), obstacles, route.tables, frozen_for, dry_run, timing)
    return _reported(migration, result)


def refused_cutover(
    migration: Migration, tables: list[str], obstacles: list[str], seconds: float, *, dry_run: bool
) -> CutoverResult:
    """The no-go for followed tables whose feed cannot be opened. Nothing has been stopped."""
    unchecked, timing = VerifyResult([], VerifyOptions(), {}, 0), TimedFreeze(seconds, None, True, clock.now())
    return _reported(migration, CutoverResult(unchecked, obstacles, tables, 0, dry_run, timing))


def _reported(migration: Migration, result: CutoverResult) -> CutoverResult:
    if result.obstacles:
        migration.events.failed("no_go", "The cut-over has ended in a no-go.")
    return replace(result, report=_write_report(migration, result))


class _Freezer:
    """One freeze. A second thread ends it at the deadline, even if a check is waiting for a node at that moment."""

    def __init__(self, migration: Migration, journal: Journal, route: Route, timing: TimedFreeze) -> None:
        self._migration, self._journal, self._route, self._timing = migration, journal, route, timing
        self._timeline = Timeline()
        self._deciding = threading.Lock()
        self._has_ended = False
        self._left_to_do: str | None = None

    def run(self, *, dry_run: bool, confirm: Confirm | None) -> tuple[list[str], TimedFreeze]:
        playbook, route, seconds = self._migration.playbook, self._route, self._timing.within
        freeze = Freeze(route.tables, route.followed, playbook.hooks.freeze is not None, backwards=route.backwards)
        if not freeze.has_hooks:
            request = f"NOW stop every writer of {', '.join(route.tables)}."
            (confirm or self._migration.notify)(request)
        timeline = self._timeline = Timeline()
        deadline, too_late = timeline.began_at + seconds, f"The deadline of {seconds:g} s has passed"
        timer = threading.Timer(seconds, self._end)
        try:
            save_freeze(self._journal, freeze)
            if problem := run_freeze_hook(playbook, self._journal, Hook.FREEZE, freeze, seconds):
                obstacles = [problem]
            else:
                timeline.add("Writers stopped")
                timer = threading.Timer(deadline - clock.now(), self._end)
                timer.start()
                obstacles = self._prove(deadline)
            with self._deciding, call_on_signals(lambda: None):
                if self._has_ended or clock.now() > deadline:
                    obstacles = [too_late, *obstacles]
                if not (obstacles or dry_run):
                    save_freeze(self._journal, replace(freeze, stage=FreezeStage.RECORDING))
                    route.record()
                    timeline.add("Go recorded")
                self._end_now("Application switched" if not (obstacles or dry_run) else "Writers started again")
        finally:
            timer.cancel()
            self._end()
        steps, left = timeline.steps, self._left_to_do
        return obstacles, replace(self._timing, at=timeline.began_at, steps=steps, left_to_do=left)

    def _prove(self, deadline: float) -> list[str]:
        try:
            return self._route.prove(deadline, self._timeline)
        except IncompleteError as error:
            self._migration.notify(self._migration.playbook.conceal(str(error)))
            return ["A check could not be finished, for the reason that the terminal shows"]

    def _end(self) -> None:
        with self._deciding:
            self._end_now("Writers started again")

    def _end_now(self, outcome: str) -> None:
        if not self._has_ended:
            self._has_ended = True
            self._left_to_do = end_freeze(self._migration, self._journal)
            self._timeline.add("The hook failed" if self._left_to_do else outcome)


def _write_report(migration: Migration, result: CutoverResult) -> Path:
    path = dated_file(migration.directory / "reports", f"{migration.playbook.keyspace}-cutover", "html")
    with atomic_write(path) as file:
        file.write(render_cutover(migration.playbook, result).encode(errors="replace"))
    return path
