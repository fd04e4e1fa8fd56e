"""The result of `status` and `pace`: the state of each table, and the progress of whatever is running."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from migrate.errors import ExitCode
from migrate.formatting import iso_time
from migrate.monitoring.event_log import LoggedEvent
from migrate.monitoring.events import EventKind
from migrate.results.copy import copy_counts
from migrate.results.follow import follow_json
from migrate.state.commands import LastCommand, RunRecord
from migrate.state.counts import Count
from migrate.state.following import FollowStatus
from migrate.state.life_cycle import State
from migrate.state.live import Control, Progress
from migrate.state.spent import Spent
from migrate.state.table_record import TableRecord, Transition
from migrate.state.units import Tally

_RECENT_STATES = 5
_NEXT_STEPS = {
    State.CREATED: "copy",
    State.COPYING: "copy",
    State.COPIED: "sync",
    State.IN_STEP: "stop writes, sync --once, cutover",
    State.CUT_OVER: "use the target; protect",
    State.ROLLED_BACK: "use the source; sync to try again",
}


@dataclass(frozen=True)
class TableStatus:
    name: str
    base_table: str | None  # for a lookup table, the table whose scan fills it
    copy: Tally
    record: TableRecord

    @property
    def copied(self) -> bool:
        return self.record.copied

    @property
    def verified(self) -> dict[str, Any] | None:
        return asdict(self.record.verified) if self.record.verified else None

    @property
    def rejected(self) -> int:
        return (
            self.copy.counts[Count.REJECTED]
            if self.record.rejected is None or not self.copied
            else self.record.rejected
        )

    @property
    def followed_since_scan_at(self) -> str | None:
        """When the scan began that verified a followed table, if no change has been missed since."""
        followed = self.record.followed
        return iso_time(followed.verified_at) if followed and followed.verified_at and followed.verified else None

    @property
    def next_step(self) -> str:
        if self.record.state is not State.CUT_OVER:
            if self.record.source_dropped:
                return "drop its copy, or cutover --ignore-table"
            if self.record.problem:
                return "see its problem"
            if self.rejected and self.copied:
                return "fix the rejected rows"
        if followed := self.record.followed:
            is_ready = followed.verified and self.record.state in (State.IN_STEP, State.CUT_OVER)
            reverse = " --reverse" * (self.record.state is State.CUT_OVER)
            return f"cutover{reverse} --within" if is_ready else f"follow{reverse}"
        return _NEXT_STEPS[self.record.state]

    @property
    def recent_history(self) -> list[Transition]:
        """The latest few states, and each earlier change of the side that the application uses."""
        history = self.record.history
        sides = [step for step in history[:-_RECENT_STATES] if step.state in (State.CUT_OVER, State.ROLLED_BACK)]
        return sides + history[-_RECENT_STATES:]

    @property
    def share_copied(self) -> str:
        if self.copied or not self.copy.units:
            return "all" if self.copied else "not begun"
        return f"~{int(100 * self.copy.share)}% ({self.copy.units_done} of {self.copy.units} ranges)"


@dataclass(frozen=True)
class KeyspaceStatus:
    name: str
    progress: Progress | None  # None unless something is running
    control: Control
    tables: list[TableStatus]
    last_command: LastCommand | None
    events: list[LoggedEvent]  # the latest few
    stalls: list[LoggedEvent]  # of the command that is running
    spent: Spent
    last_run: RunRecord | None
    raised_capacity: list[str]  # a sentence for each table whose capacity has not been restored yet
    follow: FollowStatus | None = None
    open_freeze: str | None = None  # what to do about a write freeze that no hook has ended

    @property
    def current_as_of(self) -> float | None:
        """The time up to which every table that is not cut over is synced, or None if any of them has no such time."""
        times = [each.record.current_as_of or 0 for each in self.tables if each.record.state is not State.CUT_OVER]
        return min(times, default=0) or None

    @property
    def cutover_at(self) -> float | None:
        """The time at which the last table was cut over, or None unless they all have been."""
        records = [each.record for each in self.tables]
        return (
            max((each.since or 0 for each in records), default=None)
            if all(each.state is State.CUT_OVER for each in records)
            else None
        )

    @property
    def last_error(self) -> str | None:
        if not (last := self.last_command) or self.progress:
            return None
        # A command that cannot reach a cluster ends before it takes the journal, so only its event tells of it.
        event = self.events[-1] if self.events else None
        if event and event["event"] == EventKind.FAILED and event["time"] >= iso_time(last.ended_at or last.began_at):
            is_on_record = last.error and event["command"] in ("run", last.name.split()[0])
            if not is_on_record:
                return f"At {event['time']}, {event['message']}"
        if last.ended_at is None:
            return f"`{last.name}`, begun at {iso_time(last.began_at)}, was killed, or its machine went down."
        return last.error and f"`{last.name}` ended at {iso_time(last.ended_at)}: {last.error}"

    @property
    def steps(self) -> dict[str, int | None]:
        """The steps of the last `run`, each with its exit code, or None if it has not finished."""
        run = self.last_run
        pairs = zip(run.steps, run.done, strict=True) if run else ()
        return {step: done.exit_code if done else None for step, done in pairs}


@dataclass(frozen=True)
class StatusResult:
    keyspaces: list[KeyspaceStatus]
    reports: Sequence[Path] = ()
    exit_code = ExitCode.CLEAN

    def to_json(self) -> dict[str, Any]:
        keyspaces = [
            {
                "name": each.name,
                "running": each.progress is not None,
                "progress": each.progress and asdict(each.progress),
                "paused": each.control.paused,
                "write_units": each.control.write_units,
                "source_limits": each.control.source_limits,
                "last_error": each.last_error,
                "current_as_of": each.current_as_of and iso_time(each.current_as_of),
                "cutover_at": each.cutover_at and iso_time(each.cutover_at),
                "stalls": each.stalls,
                "events": each.events,
                "spent": asdict(each.spent),
                "steps": [{"name": step, "exit_code": code} for step, code in each.steps.items()],
                "raised_capacity": each.raised_capacity,
                "follow": each.follow and follow_json(each.follow),
                "open_freeze": each.open_freeze,
            }
            for each in self.keyspaces
        ]
        tables = [
            {
                "name": each.name,
                "lookup_of": each.base_table,
                **copy_counts(each.copy),
                "rows_rejected": each.rejected,
                "state": each.record.state,
                "history": [{"state": step.state, "at": iso_time(step.at)} for step in each.record.history],
                "current_as_of": each.record.current_as_of and iso_time(each.record.current_as_of),
                "problem": each.record.problem,
                "next_step": each.next_step,
                "complete": each.copied,
                "followed_since_scan_at": each.followed_since_scan_at,
                "verified": each.verified and each.verified | {"at": iso_time(each.verified["at"])},
            }
            for keyspace in self.keyspaces
            for each in keyspace.tables
        ]
        return {"keyspaces": keyspaces, "tables": tables, "reports": list(self.reports)}
