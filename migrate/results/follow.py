"""The result of `follow`, which ends when its tables have been cut over or, if asked to, when they are ready."""

from dataclasses import dataclass
from typing import Any

from migrate.errors import ExitCode
from migrate.follow.readiness import FollowProgress
from migrate.state.counts import Count, Counts
from migrate.state.following import FollowStatus


@dataclass(frozen=True)
class FollowResult:
    counts: dict[str, Counts]  # of the changes that this run has applied, by table
    progress: FollowProgress | None  # None once the application has changed sides

    @property
    def rejected(self) -> dict[str, int]:
        return {each.name: len(each.rejected) for each in self.progress.tables} if self.progress else {}

    @property
    def conflicts(self) -> dict[str, int]:
        return {each.name: len(each.conflicts) for each in self.progress.tables} if self.progress else {}

    @property
    def exit_code(self) -> ExitCode:
        stopped = self.progress and self.progress.stopped
        needs_attention = stopped or any([*self.rejected.values(), *self.conflicts.values()])
        return ExitCode.NEEDS_ATTENTION if needs_attention else ExitCode.CLEAN

    def to_json(self) -> dict[str, Any]:
        tables = [
            {
                "name": name,
                "rows_written": counts[Count.WRITTEN],
                "rows_deleted": counts[Count.DELETED],
                "rows_rejected": self.rejected.get(name, 0),
                "conflicts": self.conflicts.get(name, 0),
                "write_units": counts[Count.WRITE_UNITS],
                "read_units": counts[Count.READ_UNITS],
            }
            for name, counts in sorted(self.counts.items())
        ]
        status = follow_json(self.progress.status()) if self.progress else None
        return {"cut_over": self.progress is None, "follow": status, "tables": tables}


def follow_json(status: FollowStatus) -> dict[str, Any]:
    return {
        "ready": status.ready,
        "lag_seconds": status.lag_seconds,
        "predicted_freeze_seconds": status.predicted_freeze_seconds,
        "gaps": len(status.gaps),
        "gap_causes": status.gaps,
        "pending_keys": status.pending_keys,
        "waiting_for": status.waiting_for,
        "reverse": status.backwards,
    }
