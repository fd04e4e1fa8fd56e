"""The proof of a go for tables that have not been followed: one last `sync`, and then a comparison of every row."""

from collections import Counter
from collections.abc import Callable

from migrate import clock
from migrate.capacity.apply import restore_capacity
from migrate.engines.engine import Engine
from migrate.errors import IncompleteError
from migrate.results.verify import VerifyResult
from migrate.state.counts import Counts
from migrate.state.life_cycle import Event
from migrate.state.table_record import CutOverRows
from migrate.state.units import Task
from migrate.steps.cutover.conditions import AFTER_COMPARISON, BEFORE_COMPARISON, CutoverAttempt, CutoverEvidence
from migrate.steps.cutover.handover import record_handover
from migrate.steps.cutover.timed import Timeline
from migrate.steps.sync import sync_pass
from migrate.steps.verify import verify_tables
from migrate.verify.options import VerifyOptions
from migrate.verify.rollback import cut_over_rows
from migrate.verify.task_kinds import LAST_SCAN
from migrate.verify.write_watch import WriteWatch


class _DeadlineError(IncompleteError):
    pass


def within_deadline(
    engine: Engine, deadline: float, timeline: Timeline, sync: Callable[[], object], compare: Callable[[], list[str]]
) -> list[str]:
    """Writes the last changes and compares every row, or gives up at the deadline. Returns the obstacles."""

    def stop_at_deadline() -> Counts:
        if clock.now() > deadline:
            raise _DeadlineError
        return Counter()

    try:
        with engine.alongside(stop_at_deadline):
            sync()
            timeline.add("Last changes written")
            obstacles = compare()
    except _DeadlineError:
        return ["The comparison of every row was not finished"]
    timeline.add("Every row compared")
    return obstacles


class ScannedRoute:
    """The `Route` that reads every row during the freeze. A plain `cutover` uses only `compare` and what follows it."""

    backwards = False

    def __init__(self, attempt: CutoverAttempt) -> None:
        self._attempt = attempt
        self.tables, self.followed = [pair.name for pair in attempt.transfer.pairs], list[str]()
        self._verification = VerifyResult([], VerifyOptions(), {}, 0)
        for precondition in BEFORE_COMPARISON:
            attempt.obstacles += precondition(attempt)

    def prepare(self, seconds: float) -> tuple[float | None, list[str]]:
        attempt = self._attempt
        if attempt.obstacles:
            return None, attempt.obstacles
        result = sync_pass(attempt.migration, attempt.transfer.engine)
        behind = [*(each.name for each in result.tables if each.errors or each.held), *result.not_covered]
        obstacles = [f"{name} cannot be brought up to date. `sync --once` says why" for name in behind]
        return None if obstacles else result.freeze_seconds, obstacles

    def prove(self, deadline: float, timeline: Timeline) -> list[str]:
        migration, engine = self._attempt.migration, self._attempt.transfer.engine
        return within_deadline(engine, deadline, timeline, lambda: sync_pass(migration, engine), self.compare)

    def compare(self) -> list[str]:
        attempt, migration = self._attempt, self._attempt.migration
        watch = WriteWatch(migration.source, migration.playbook.keyspace, "source")
        self._verification = verify_tables(migration, attempt.transfer, VerifyOptions(restart=True), snapshot=True)
        writes = watch.end({pair.plan.source.name: pair.identity.source_table_id for pair in attempt.frozen})
        for condition in AFTER_COMPARISON:
            attempt.obstacles += condition(attempt, CutoverEvidence(self._verification, writes))
        return attempt.obstacles

    def record(self) -> None:
        """Keeps the snapshot that a rollback will need, and records the handover."""
        transfer = self._attempt.transfer
        journal, files = transfer.journal, {check.name: check.file for check in self._verification.tables}
        with journal.transaction():
            for name in self.tables:
                cut_over_rows.keep_cut_over_rows(journal, name, files[name])
        record_handover(self._attempt.migration.source, transfer, Event.CUT_OVER, CutOverRows.SNAPSHOT)

    def tidy_up(self, *, go: bool) -> None:
        transfer = self._attempt.transfer
        if go:
            restore_capacity(transfer.target, transfer.journal, transfer.notify)
        for name in self.tables:
            transfer.journal.clear(Task(LAST_SCAN, name))

    def verification(self) -> VerifyResult:
        return self._verification
