"""The proof of a go for tables that have been followed, which takes the same few seconds at any size.

Every row was verified by a scan, and every later change is written and read back. So it is enough to show that writes
have stopped, and that no key is waiting.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from migrate import clock
from migrate.capacity.apply import restore_capacity
from migrate.cluster.activity import read_activity
from migrate.follow.follower import Follower
from migrate.follow.key_index import rejected_keys, remove_index
from migrate.follow.readiness import FollowProgress
from migrate.follow.spot_check import spot_check
from migrate.follow.tables import TableProgress
from migrate.keyspaces.freeze import QUIET_SECONDS
from migrate.plurals import counted, some_of
from migrate.results.verify import VerifyResult
from migrate.state.counts import Count
from migrate.state.life_cycle import Event
from migrate.state.table_record import CutOverRows
from migrate.steps.cutover.conditions import (
    BEFORE_COMPARISON,
    WHEN_FOLLOWED,
    Condition,
    CutoverAttempt,
    CutoverEvidence,
    every_node_answered,
    no_writes_were_counted,
)
from migrate.steps.cutover.handover import record_handover
from migrate.steps.cutover.timed import Timeline
from migrate.verify.options import VerifyOptions
from migrate.verify.rollback import cut_over_rows
from migrate.verify.table_check import TableCheck
from migrate.verify.write_watch import ObservedWrites, WriteWatch, hint_obstacles

_POLL_SECONDS = 0.02
_LATE_WRITE_SECONDS = 1  # A replica may apply a write this long after the application has been stopped.
_PATIENCE_SECONDS = 20  # how long the follower may go without getting closer, before the freeze


class FollowedRoute:
    """The `Route` for `attempt`'s tables, which are some of the follower's."""

    backwards = False
    conditions: Sequence[Condition] = WHEN_FOLLOWED

    def __init__(self, attempt: CutoverAttempt, follower: Follower, tables: list[str] | None = None) -> None:
        self._attempt, self._follower = attempt, follower
        self.tables = tables or [pair.name for pair in attempt.transfer.pairs]
        self.followed = sorted({table.listens_to for table in follower.tables.values()})
        self._progress = follower.progress(self.tables)

    def prepare(self, seconds: float) -> tuple[float | None, list[str]]:
        obstacles = self._obstacles_before()
        began = time.monotonic()
        obstacles += self._check(self._writes_before_freeze())
        self._follower.checkpoint()
        checks_seconds = time.monotonic() - began
        if not obstacles:
            self._catch_up(seconds, checks_seconds)
        if not (obstacles or self.backwards or self._look().waiting_for()):
            spot_check(self._follower, self.tables, self._write_all_so_far)
            if self._look().waiting_for() or self._progress.predicted_freeze(checks_seconds) > seconds:
                self._catch_up(seconds, checks_seconds)
        progress = self._look()
        obstacles = obstacles or hint_obstacles(self._follower.pending_hints)
        obstacles += [
            f"{each} Let `follow{' --reverse' * self.backwards}` run until it is ready"
            for each in progress.waiting_for()
        ]
        obstacles += [each for each in self._check_rows() if each not in obstacles]
        return None if obstacles else progress.predicted_freeze(checks_seconds), obstacles

    def _catch_up(self, seconds: float, checks_seconds: float) -> None:
        """Wait until the freeze would be as short as it can be, for as long as the follower is getting closer."""
        began = closer_at = clock.now()
        least_lag = float("inf")
        while clock.now() < closer_at + _PATIENCE_SECONDS:
            progress = self._look()
            if any(each.idle_because or not each.followed.verified for each in progress.tables):
                return
            is_current = all(each.written_until >= began for each in progress.tables)
            if is_current and not progress.waiting_for():
                predicted = progress.predicted_freeze(checks_seconds)
                if predicted <= seconds or predicted - seconds > progress.drain_seconds + progress.feed_delay:
                    return
            if progress.lag_seconds < 0.9 * least_lag:
                least_lag, closer_at = progress.lag_seconds, clock.now()
            time.sleep(5 * _POLL_SECONDS)

    def _write_all_so_far(self) -> bool:
        now = clock.now()
        return self._wait(
            lambda found: all(each.written_until >= now for each in found.tables), now + _PATIENCE_SECONDS
        )

    def prove(self, deadline: float, timeline: Timeline) -> list[str]:
        frozen_at = clock.now()
        if not self._wait(lambda progress: progress.complete_until >= frozen_at, deadline):
            return self._why_not_done()
        timeline.add("Last write read from the feed")
        last_allowed = clock.now() + _LATE_WRITE_SECONDS
        while True:
            quiet_from, watch = clock.now(), self._watch_writes()
            obstacles = self._check(ObservedWrites(True, [], []))
            if not self._wait(partial(_is_decided, quiet_from), deadline):
                return obstacles + self._why_not_done()
            if not (written := _written_since(self._progress, quiet_from)) or clock.now() > last_allowed:
                break
        evidence = CutoverEvidence(self.verification(), watch.end(self._table_ids()))
        for condition in (no_writes_were_counted, every_node_answered):
            obstacles += condition(self._attempt, evidence)
        if written and not obstacles:
            obstacles = [f"{some_of(written, 10)} was written to during the freeze. Make the freeze stop every writer"]
        if obstacles := obstacles or hint_obstacles(self._follower.pending_hints):
            return obstacles
        timeline.add("A quiet second, and every change written and read back")
        return self._last_look(quiet_from)

    def _last_look(self, quiet_from: float) -> list[str]:
        """Stop writing to the tables, and make sure that nothing has happened to them in the meantime."""
        self._follower.release(self.tables)
        refusals, progress = self._follower.gate.refusals(), self._look()
        released = replace(progress, tables=[replace(each, idle_because=None) for each in progress.tables])
        obstacles = [*(why for name, why in refusals.items() if name in self.tables), *released.waiting_for()]
        if not self.backwards and (change := self._follower.direction.schema_change()):
            obstacles.append(f"Nothing is proven, because {change}. Let `follow` run until it is ready")
        if (written := _written_since(progress, quiet_from)) or progress.pending:
            obstacles.append(f"{some_of(written or self.tables, 10)} changed at the end of the freeze. Try again")
        return obstacles + list(self._check_rows())

    def record(self) -> None:
        migration, transfer = self._attempt.migration, self._attempt.transfer
        rejected = {table.name: self._rejected_keys(table) for table in self._progress.tables}
        record_handover(
            migration.source,
            transfer,
            Event.CUT_OVER,
            CutOverRows.SNAPSHOT,
            also=lambda name: cut_over_rows.keep_followed_rows(transfer.journal, name, rejected[name]),
        )

    def tidy_up(self) -> None:
        """What a go calls for, and need not be done during the freeze."""
        transfer = self._attempt.transfer
        self._follower.drop(self.tables)
        for name in self.tables:
            remove_index(transfer.journal, name)
        restore_capacity(transfer.target, transfer.journal, transfer.notify)

    def verification(self) -> VerifyResult:
        checks = [
            TableCheck(
                each.name,
                complete=each.followed.verified,
                counts=Counter({Count.MISSING: len(each.rejected), Count.REJECTED: len(each.rejected)}),
                began_at=each.followed.verified_at or clock.now(),
            )
            for each in self._progress.tables
        ]
        return VerifyResult(checks, VerifyOptions(), {}, 0, backwards=self.backwards)

    def _obstacles_before(self) -> list[str]:
        return [each for condition in BEFORE_COMPARISON for each in condition(self._attempt)]

    def _writes_before_freeze(self) -> ObservedWrites:
        """Writes are still going on, but hints and nodes that do not answer would make a freeze pointless."""
        activity = read_activity(self._attempt.migration.source, self._attempt.migration.playbook.keyspace)
        return ObservedWrites(True, hint_obstacles(activity.pending_hints), activity.unreachable)

    def _watch_writes(self) -> WriteWatch:
        migration = self._attempt.migration
        return WriteWatch(migration.source, migration.playbook.keyspace, "source", "try again")

    def _table_ids(self) -> dict[str, str]:
        return {pair.plan.source.name: pair.identity.source_table_id for pair in self._attempt.transfer.pairs}

    def _rejected_keys(self, table: TableProgress) -> list[dict[str, object]]:
        """Return the keys that the rejected rows would have on the target."""
        followed = self._follower.tables[table.name]
        return rejected_keys(self._attempt.transfer.journal, followed.pair, table.rejected)

    def _check(self, writes: ObservedWrites) -> list[str]:
        attempt, evidence = replace(self._attempt), CutoverEvidence(self.verification(), writes)
        return [each for condition in self.conditions for each in condition(attempt, evidence)]

    def _check_rows(self) -> Iterator[str]:
        for table in self._progress.tables:
            if table.rejected and not self._attempt.accept_rejected:
                rows = counted(len(table.rejected), "rejected row")
                yield f"{table.name} has {rows}. Fix the cause, or give --accept-rejected"

    def _look(self) -> FollowProgress:
        self._progress = self._follower.progress(self.tables)
        return self._progress

    def _wait(self, is_done: Callable[[FollowProgress], bool], deadline: float) -> bool:
        while not is_done(self._look()):
            if clock.now() > deadline:
                return False
            time.sleep(_POLL_SECONDS)
        return True

    def _why_not_done(self) -> list[str]:
        progress = self._progress
        if found := progress.waiting_for():
            return found
        if progress.pending:
            return [f"{counted(progress.pending, 'changed key')} had yet to be written and read back"]
        return ["The feed had yet to show a whole second without a write"]


def _written_since(progress: FollowProgress, moment: float) -> list[str]:
    return [each.name for each in progress.tables if each.noticed_at > moment]


def _is_decided(quiet_from: float, progress: FollowProgress) -> bool:
    is_proven = progress.complete_until >= quiet_from + QUIET_SECONDS and not progress.pending
    return is_proven or bool(_written_since(progress, quiet_from))
