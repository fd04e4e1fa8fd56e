"""The two proofs of a go for a rollback: by comparing every row, and from the streams that have been followed."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from migrate import clock
from migrate.follow.follower import Follower
from migrate.follow.tables import TableProgress
from migrate.plurals import some_of
from migrate.results.verify import VerifyResult
from migrate.state import parquet
from migrate.state.counts import Count
from migrate.state.life_cycle import Event
from migrate.steps.cutover.conditions import (
    FOR_ROLLBACK,
    CutoverAttempt,
    CutoverEvidence,
    source_has_every_change,
    target_has_no_unknown_table,
)
from migrate.steps.cutover.followed import FollowedRoute
from migrate.steps.cutover.handover import record_handover
from migrate.steps.cutover.scanned import within_deadline
from migrate.steps.cutover.timed import Timeline
from migrate.steps.rollback import CARRY_ALL, obstacles_to_rollback, run_rollback_pass
from migrate.verify import suspects
from migrate.verify.compare import DIFFERENT
from migrate.verify.options import VerifyOptions
from migrate.verify.rollback.cut_over_rows import mark_carried_back
from migrate.verify.rollback.rollback_pass import differences_file
from migrate.verify.table_check import TableCheck
from migrate.verify.write_watch import ObservedWrites, WriteWatch

_LOOK_AFTER_SECONDS = 5  # for how long after a go the streams are still read
_MOST_LOOK_SECONDS = 30


class ScannedRollback:
    """The `Route` that reads every row during the freeze. A plain `cutover --reverse` only compares and records."""

    backwards = True

    def __init__(self, attempt: CutoverAttempt) -> None:
        self._attempt = attempt
        self.tables, self.followed = _originals(attempt), list[str]()
        self._verification = VerifyResult([], VerifyOptions(), {}, 0, backwards=True)

    def prepare(self, seconds: float) -> tuple[float | None, list[str]]:
        began = clock.now()
        evidence = self._pass(CARRY_ALL)
        conditions = source_has_every_change, target_has_no_unknown_table
        obstacles = [each for condition in conditions for each in condition(self._attempt, evidence)]
        return None if obstacles else 3 * (clock.now() - began), obstacles

    def prove(self, deadline: float, timeline: Timeline) -> list[str]:
        engine = self._attempt.transfer.engine
        return within_deadline(engine, deadline, timeline, lambda: self._pass(CARRY_ALL), self.compare)

    def compare(self) -> list[str]:
        """Keyspaces cannot count its writes, so a clean comparison is repeated to show that they have stopped."""
        attempt, watch, began = self._attempt, _watch_target(self._attempt), clock.now()
        evidence = replace(self._pass(VerifyOptions()), writes=(writes := watch.end(_target_ids(attempt))))
        if not (writes.counted or any(source_has_every_change(attempt, evidence))):
            evidence = replace(self._pass(VerifyOptions()), writes=writes)
        self._verification = replace(self._verification, seconds=clock.now() - began)
        return [each for condition in FOR_ROLLBACK for each in condition(attempt, evidence)]

    def record(self) -> None:
        record_handover(self._attempt.migration.source, self._attempt.transfer, Event.ROLL_BACK)

    def verification(self) -> VerifyResult:
        return self._verification

    def _pass(self, options: VerifyOptions) -> CutoverEvidence:
        checks = run_rollback_pass(self._attempt.migration, self._attempt.transfer, options, "sync --reverse --once")
        self._verification = VerifyResult(checks, options, {}, 0, backwards=True)
        return CutoverEvidence(self._verification, ObservedWrites(True, [], []))


def _can_be_reversed(attempt: CutoverAttempt, _: CutoverEvidence) -> Iterator[str]:
    yield from obstacles_to_rollback(attempt.transfer)


class FollowedRollback(FollowedRoute):
    """The `Route` for tables whose streams have been followed. Keyspaces counts no writes, so those are the only
    proof."""

    backwards = True
    conditions = _can_be_reversed, target_has_no_unknown_table

    def __init__(self, attempt: CutoverAttempt, follower: Follower) -> None:
        super().__init__(attempt, follower, _originals(attempt))
        self._recorded_at, self._marked = 0.0, set[Path]()

    def prepare(self, seconds: float) -> tuple[float | None, list[str]]:
        """Also does ahead of the freeze the part of `record` that takes longer the more rows have been carried back."""
        for name in self.tables:
            self._marked.update(mark_carried_back(self._attempt.transfer.journal, name))
        return super().prepare(seconds)

    def record(self) -> None:
        self._recorded_at = clock.now()
        record_handover(self._attempt.migration.source, self._attempt.transfer, Event.ROLL_BACK, marked=self._marked)

    def late_changes(self) -> str | None:
        """Read on for a while after a go, since AWS does not say how late a record can be. Says what to do about
        any."""
        noticed = {each.name: each.noticed_at for each in self._progress.tables}
        until = self._recorded_at + _LOOK_AFTER_SECONDS
        self._wait(lambda progress: progress.complete_until >= until, clock.now() + _MOST_LOOK_SECONDS)
        if not (late := [each.name for each in self._progress.tables if each.noticed_at > noticed[each.name]]):
            return None
        return (
            f"The target reported changes to {some_of(late, 10)} after the go, and the source lacks them. To carry "
            "them back, stop every writer on both sides, and run `cutover --reverse --undo`, `sync --reverse --once` "
            "and `cutover --reverse --accept-conflicts`. That keeps what the application has written to the source."
        )

    def tidy_up(self) -> None:
        self._follower.drop(self.tables)

    def verification(self) -> VerifyResult:
        verification = super().verification()
        for check, table in zip(verification.tables, self._progress.tables, strict=True):
            check.name = self._follower.tables[table.name].pair.plan.target.full_name
            check.counts.update({DIFFERENT: len(table.conflicts), Count.CONFLICTS: len(table.conflicts)})
            if table.conflicts:
                check.file = differences_file(self._attempt.transfer.journal, check.name)
        return verification

    def _check_rows(self) -> Iterator[str]:
        verification = self.verification()
        for check, table in zip(verification.tables, self._progress.tables, strict=True):
            _list_conflicts(check, table)
        verified = replace(verification, tables=[each for each in verification.tables if each.complete])
        return source_has_every_change(self._attempt, CutoverEvidence(verified, ObservedWrites(True, [], [])))

    def _obstacles_before(self) -> list[str]:
        return []

    def _writes_before_freeze(self) -> ObservedWrites:
        return ObservedWrites(True, [], [])

    def _watch_writes(self) -> WriteWatch:
        return _watch_target(self._attempt)

    def _table_ids(self) -> dict[str, str]:
        return _target_ids(self._attempt)


def _list_conflicts(check: TableCheck, table: TableProgress) -> None:
    if check.file:
        rows = [
            {"static": static, "key": key, "counted": True}
            | {"kind": row.kind, "primary_key": row.primary_key, "columns": [row.why]}
            for static, key, row in table.conflicts
        ]
        parquet.write(check.file, suspects.SCHEMA, [pa.Table.from_pylist(rows, suspects.SCHEMA)])


def _originals(attempt: CutoverAttempt) -> list[str]:
    return [pair.name for pair in attempt.transfer.pairs if not pair.plan.lookup]


def _watch_target(attempt: CutoverAttempt) -> WriteWatch:
    return WriteWatch(attempt.transfer.target, attempt.transfer.playbook.target_keyspace, "target")


def _target_ids(attempt: CutoverAttempt) -> dict[str, str]:
    return {pair.plan.target.name: pair.identity.target_table_id for pair in attempt.transfer.pairs}
