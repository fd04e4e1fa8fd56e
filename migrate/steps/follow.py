"""`follow`: copies what is not copied, applies changes from the commit logs, and verifies, until it is cut over.

The follower applies changes in a thread of its own. Meanwhile this thread makes the passes over whole tables.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import ClassVar

from migrate import clock
from migrate.config.choices import Mode
from migrate.engines.engine import Engine
from migrate.engines.stopping import interrupt_on_signals
from migrate.errors import IncompleteError, InputError, MigrateError, PausedError
from migrate.follow.follower import Follower, TablesChangedError
from migrate.follow.key_index import build_index
from migrate.follow.readiness import FollowProgress
from migrate.follow.reverse_scan import verify_by_reverse_scan
from migrate.follow.scan import verify_by_scan
from migrate.follow.store import FollowStore
from migrate.formatting import duration
from migrate.load import copy_job
from migrate.plurals import counted, some_of
from migrate.results.follow import FollowResult
from migrate.state.counts import Counts
from migrate.state.following import read_freeze
from migrate.state.life_cycle import Event, State
from migrate.steps.context import Migration
from migrate.steps.copy import copy_tables
from migrate.steps.rollback import prepare_rollback
from migrate.steps.shared.admission import Intent
from migrate.steps.shared.feeds import follow_settings, remove_readers
from migrate.steps.shared.following import NOT_INDEXED, open_follower
from migrate.steps.shared.following_back import open_reverse_follower, stop_streams, stop_unneeded_streams
from migrate.steps.shared.locking import locked_journal, taking_turns
from migrate.steps.shared.schema_changes import carry_schema_changes, prepare_changed_transfer
from migrate.steps.shared.schema_watch import SchemaWatch
from migrate.steps.shared.startup import start_engine
from migrate.verify.passes import JOB_MODULES
from migrate.verify.rollback import rollback_pass

_RETRY_SECONDS, _RETRY_STOPPED_SECONDS = 5, 300
_LONGEST_RETRY_SECONDS = 6 * 3600  # A pass that keeps failing is tried ever more seldom, because each try costs money.


@interrupt_on_signals()
def follow(migration: Migration, *, until_ready: bool = False) -> FollowResult:
    """Runs until every table has been cut over, or with `until_ready` until a cut-over could begin.

    It steps aside whenever another command asks, and outlasts outages.
    """
    follow_settings(migration.playbook)
    run = _Run(migration, until_ready)
    return next(taking_turns(migration.workspace, migration.playbook.keyspace, migration.notify, run.turn))


def stop_following(migration: Migration) -> None:
    """`follow --remove-readers`. A later `follow` has to scan every table again."""
    follow_settings(migration.playbook)
    with locked_journal(migration.workspace, migration.playbook, "follow --remove-readers") as journal:
        remove_readers(migration, journal)


@interrupt_on_signals()
def follow_reverse(rollback: Migration, *, until_ready: bool = False) -> FollowResult:
    """Carries changes back from the target's streams, until every table is rolled back. It needs a `Rollback`."""
    run = _ReverseRun(rollback, until_ready)
    return next(taking_turns(rollback.workspace, rollback.playbook.keyspace, rollback.notify, run.turn))


def stop_following_reverse(rollback: Migration) -> None:
    """`follow --reverse --remove-readers`."""
    with locked_journal(rollback.workspace, rollback.playbook, "follow --reverse --remove-readers") as journal:
        stop_streams(rollback, journal)


@dataclass
class _Retry:
    at: float = 0
    seconds: float = _RETRY_SECONDS


@dataclass
class _Run:
    """One call of `follow`, which may set up many followers one after another."""

    migration: Migration
    until_ready: bool
    has_started: bool = False  # A mistake that shows at the start ends the command, and a later error is waited out.
    retries: dict[str, _Retry] = field(default_factory=dict)  # by the table whose pass has failed
    counts: dict[str, Counts] = field(default_factory=dict)

    intent = Intent("follow", Event.SYNC, isolates=True)
    modules: ClassVar[tuple[str, ...]] = copy_job.__name__, *JOB_MODULES

    def turn(self) -> Iterator[FollowResult]:
        migration = self.migration
        self.retries.clear()  # The other command may have removed the cause.
        with start_engine(migration, self.modules, self.intent, looping=True) as engine:
            while not (result := self._try_to_follow(engine)):
                migration.forget_schema()
        yield result

    def _try_to_follow(self, engine: Engine) -> FollowResult | None:
        migration = self.migration
        try:
            return self._follow_until_changed(engine)
        except TablesChangedError:
            return None
        except IncompleteError as error:
            if not self.has_started or isinstance(error, PausedError) or clock.step_warning():
                raise
            migration.events.set_gauges(ready=False)
            detail = migration.playbook.conceal(str(error))
            migration.events.stalled("outage", "`follow` cannot go on at the moment, and keeps trying.", detail=detail)
            engine.wait("waiting to try again", clock.now() + _RETRY_SECONDS)
            return None

    def _follow_until_changed(self, engine: Engine) -> FollowResult | None:
        watch = SchemaWatch(self.migration)
        try:
            return self._follow(engine)
        except MigrateError as error:
            if isinstance(error, TablesChangedError) or not watch.explains(error):
                raise
            return None

    def _follower(self, engine: Engine) -> AbstractContextManager[Follower] | FollowResult:
        """Returns the follower to run, or the result if the application has changed sides."""
        migration, journal = self.migration, engine.journal
        plans = [plan for plan in migration.plans if plan.mode is Mode.FREEZE]
        is_waiting = migration.unplanned or (self.has_started and not plans)  # for the source to change again
        if not (plans or is_waiting):
            raise InputError("No table is in `freeze` mode, so there is nothing to follow. Run `copy` and `verify`.")
        if not is_waiting and all(journal.record(plan.name).state is State.CUT_OVER for plan in plans):
            if not (read_freeze(journal) or FollowStore(journal).followed_tables()):
                remove_readers(migration, journal)
            return FollowResult({plan.name: self.counts.get(plan.name, Counter()) for plan in plans}, None)
        intent = Intent("follow", Event.COPY, isolates=True, looping=not self.until_ready, leaves_cut_over=True)
        transfer = prepare_changed_transfer(migration, engine, intent, carry_schema_changes(migration, journal, intent))
        for sentence in transfer.elsewhere.values():
            migration.notify_once(f"Left alone: {sentence}")
        if others := [pair.name for pair in transfer.pairs if pair.plan.mode is not Mode.FREEZE]:
            migration.notify_once(f"Copied, but not followed, as the application writes to both: {some_of(others, 10)}")
        return open_follower(migration, transfer)

    def _follow(self, engine: Engine) -> FollowResult | None:
        migration = self.migration
        if isinstance(opening := self._follower(engine), FollowResult):
            return opening
        with opening as follower, engine.alongside(lambda: _usage(follower)):
            self.has_started = True
            migration.events.recovered("outage", "`follow` is going on.")
            self._announce_holds(follower)
            try:
                progress = self._supervise(follower)
            finally:
                for table in follower.tables.values():
                    self.counts.setdefault(table.name, Counter()).update(table.counts)
        return FollowResult(self.counts, progress)

    def _announce_holds(self, follower: Follower) -> None:
        for name in follower.tables:
            if why := follower.gate.holds.get(name):
                self.migration.events.stalled("held", f"{name}: {why}.", table=name)
                with follower.transfer.journal.editing(name) as record:
                    record.problem = why
            else:
                self.migration.events.recovered("held", f"{name} is being followed again.", table=name)

    def _supervise(self, follower: Follower) -> FollowProgress:
        """Runs each pass as it becomes due. Returns only with `until_ready`."""
        work: Callable[[], None] | None = None
        progress, retry_stopped_at = follower.progress(), clock.now() + _RETRY_STOPPED_SECONDS
        journal = follower.transfer.journal
        saving = [name for name in follower.tables if journal.record(name).column_returned]

        def waiting() -> str | None:
            nonlocal work, progress
            work = self._next_pass(follower, progress := follower.progress())
            if not work and progress.stopped and clock.now() > retry_stopped_at:
                raise TablesChangedError  # The cause may have been on the target, which nothing watches.
            if not (work or self.until_ready) and not all(journal.record(name).column_returned for name in saving):
                raise TablesChangedError  # The old values are saved, so later writes need not save anything.
            is_done = self.until_ready and not replace(progress, stopped=()).waiting_for()
            return None if work or is_done else _describe(progress)

        while True:
            follower.transfer.engine.wait_while(waiting)
            if not work:
                return progress
            work()

    def _next_pass(self, follower: Follower, progress: FollowProgress) -> Callable[[], None] | None:
        transfer, now = follower.transfer, clock.now()

        def due(names: Iterator[str]) -> list[str]:
            return [name for name in names if self.retries.get(name, _Retry()).at <= now]

        uncopied = (pair.name for pair in transfer.pairs if not transfer.journal.record(pair.name).copied)
        if not progress.backwards and (names := due(uncopied)):
            return lambda: self._copy(follower, names)
        if names := due(each.name for each in progress.tables if each.idle_because == NOT_INDEXED):
            return lambda: _index(follower, names)
        # A table that is far behind would show a scan mostly what the feed has already reported.
        working = (each for each in progress.tables if not (each.idle_because or each.on_disk or each.error))
        if not progress.feed_problems and (names := due(each.name for each in working if not each.followed.verified)):
            scan = verify_by_reverse_scan if progress.backwards else verify_by_scan
            return lambda: self._note_outcome(names, "verify", scan(follower, names))
        return None

    def _copy(self, follower: Follower, names: list[str]) -> None:
        transfer = follower.transfer
        pairs = [pair for pair in transfer.pairs if pair.name in names]
        try:
            result = copy_tables(self.migration, replace(transfer, pairs=pairs))
        except InputError as error:
            if len(pairs) == len(transfer.pairs) or not self.migration.isolates_tables:
                raise
            self._note_outcome(names, "copy", dict.fromkeys(names, str(error)))  # A new table stops no other.
            return
        self._note_outcome(names, "copy", {each.name: str(each.errors[0]) for each in result.tables if each.errors})
        if done := [each.name for each in result.tables if not each.errors]:
            self.migration.events.notice(f"Copied {some_of(done, 10)}.", cause="copied")
            _index(
                follower, [name for name in done if name in follower.tables and follower.tables[name].pair.plan.rekeyed]
            )

    def _note_outcome(self, names: list[str], verb: str, problems: dict[str, str]) -> None:
        events = self.migration.events
        for name in names:
            if why := problems.get(name):
                retry = self.retries.setdefault(name, _Retry())
                retry.at, retry.seconds = clock.now() + retry.seconds, min(4 * retry.seconds, _LONGEST_RETRY_SECONDS)
                message = f"Cannot {verb} {name}, which is tried again later."
                events.stalled("pass_failed", message, table=name, detail=self.migration.playbook.conceal(why))
            else:
                self.retries.pop(name, None)
                events.recovered("pass_failed", f"{name} is going on.", table=name)


class _ReverseRun(_Run):
    intent = Intent("follow --reverse", Event.CARRY_BACK, leaves_cut_over=True)
    modules = rollback_pass.JOB_MODULES

    def _follower(self, engine: Engine) -> AbstractContextManager[Follower] | FollowResult:
        rollback, journal = self.migration, engine.journal
        if self.has_started and all(journal.record(plan.name).state is not State.CUT_OVER for plan in rollback.plans):
            stop_unneeded_streams(rollback, journal)
            return FollowResult(self.counts, None)
        return open_reverse_follower(rollback, prepare_rollback(rollback, engine, self.intent))


def _index(follower: Follower, names: list[str]) -> None:
    """Makes the key index of these tables. The follower is then set up again, so that it begins to write to them."""
    with follower.store.rewriting:
        for name in names:
            build_index(follower.transfer.journal, name)
    raise TablesChangedError


def _usage(follower: Follower) -> Counts:
    if follower.changed:
        raise TablesChangedError(follower.changed)
    return follower.take_usage()


def _describe(progress: FollowProgress) -> str:
    if waiting_for := progress.waiting_for():
        return f"following, {counted(progress.pending, 'key')} waiting. {waiting_for[0]}"
    rejected = sum(len(table.rejected) for table in progress.tables)
    return (
        f"following, {progress.lag_seconds:.1f} s behind. Ready for a freeze of {duration(progress.predicted_freeze())}"
        + (f", apart from {counted(rejected, 'rejected row')}" if rejected else "")
    )
