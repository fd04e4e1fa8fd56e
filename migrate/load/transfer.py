"""`Transfer`, which holds what a command needs to move rows: its tables, the engine and the target's session."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from migrate import clock
from migrate.cluster.session import Session
from migrate.config.playbook import Playbook
from migrate.engines.api import JobAssignment, Outcome
from migrate.engines.engine import Engine
from migrate.load.side import TableSide
from migrate.plan.table_plan import TablePlan
from migrate.state.journal import Journal
from migrate.state.table_record import Identity


@dataclass(frozen=True)
class TablePair:
    """A source table and its target table, with the plan that turns the one into the other."""

    plan: TablePlan
    source: TableSide
    target: TableSide
    identity: Identity
    capacity: int | None  # the target table's write units a second, if the target reports them
    read_capacity: int | None = None
    column_drops: Mapping[str, str] = field(default_factory=dict)  # when the source last dropped a column of each name

    @property
    def name(self) -> str:
        return self.plan.name


@dataclass(frozen=True)
class Transfer:
    """The tables of one keyspace that a command works on, and the means to run jobs on them."""

    playbook: Playbook
    pairs: list[TablePair]
    engine: Engine
    target: Session
    notify: Callable[[str], None]
    # Tables left out as not ready, each with what to do first.
    not_ready: Mapping[str, str] = field(default_factory=dict)
    # Tables left out because the application uses the side that would be written to.
    elsewhere: Mapping[str, str] = field(default_factory=dict)

    @property
    def journal(self) -> Journal:
        return self.engine.journal

    def write(self, activity: str, work: Sequence[tuple[TablePair, JobAssignment]]) -> Outcome:
        """Run jobs that write, each made by `Gate.assignment`.

        A counter table waits until any increments that an interrupted run left in flight have had time to land.
        """
        for pair, _ in work:
            if pair.source.began_at:
                with self.journal.editing(pair.plan.source.full_name) as record:
                    record.began_at = pair.source.began_at
        settled = {pair.name: self.settled_at(pair) for pair, _ in work}
        now = clock.now()
        outcome = self._write(activity, [each for pair, each in work if settled[pair.name] <= now])
        if later := [each for pair, each in work if settled[pair.name] > now]:
            self.engine.wait("letting interrupted counter updates settle", max(settled.values()))
            outcome.errors |= self._write(activity, later).errors
        return outcome

    def settled_at(self, pair: TablePair) -> float:
        """Return the time until which increments that an interrupted run has sent could still arrive."""
        if not pair.plan.target.has_counters:
            return 0
        return self.journal.record(pair.name).cut_off_at + pair.plan.settle_seconds

    def _write(self, activity: str, assignments: list[JobAssignment]) -> Outcome:
        """Run the jobs, and record in the journal that they are writing, so that a crash is noticed later."""

        def finish(outcome: Outcome) -> None:
            with self.journal.transaction():
                for each in assignments:
                    with self.journal.editing(each.task.table) as record:
                        record.writing = False
                        if each.task in outcome.with_unsaved_writes:
                            record.doubtful, record.cut_off_at = True, clock.now()

        with self.journal.transaction():
            for each in assignments:
                with self.journal.editing(each.task.table) as record:
                    # Writes also invalidate an unfinished verification, and what `follow` has verified.
                    record.writing, record.open_scans, record.followed = True, None, None
        return self.engine.run(activity, assignments, finish)
