"""The result of `cutover`: a go, or the obstacles that make it a no-go."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from migrate.errors import ExitCode, IncompleteError, MigrateError
from migrate.results.common import worst_exit_code
from migrate.results.verify import VerifyResult


@dataclass(frozen=True)
class TimedFreeze:
    """The write freeze of `cutover --within`."""

    within: float
    predicted: float | None
    followed: bool  # or else every row was compared during the freeze
    at: float
    steps: list[tuple[str, float]] = field(default_factory=list)  # each with its time; none if nothing was stopped
    left_to_do: str | None = None  # for a person, because the last hook has failed


@dataclass(frozen=True)
class CutoverResult:
    verification: VerifyResult
    obstacles: list[str]
    tables: list[str]  # the tables that a go applies to
    seconds: float
    dry_run: bool = False
    timing: TimedFreeze | None = None
    report: Path | None = None
    missed: str | None = None  # what to do about changes that a stream reported only after the go

    @property
    def recorded(self) -> bool:
        return not (self.obstacles or self.dry_run)

    @property
    def errors(self) -> list[MigrateError]:
        left_to_do = self.timing and self.timing.left_to_do
        return self.verification.errors + [IncompleteError(each) for each in (left_to_do, self.missed) if each]

    @property
    def exit_code(self) -> ExitCode:
        if self.timing:
            return worst_exit_code([bool(self.obstacles), *(error.exit_code for error in self.errors)])
        return max(self.verification.exit_code, ExitCode.NEEDS_ATTENTION) if self.obstacles else ExitCode.CLEAN

    def to_json(self) -> dict[str, Any]:
        found = {
            "go": not self.obstacles,
            "recorded": self.recorded,
            "obstacles": self.obstacles,
            "freeze_seconds": round(self.seconds, 1),
            **self.verification.to_json(),
        }
        if timing := self.timing:
            found |= {
                "predicted_freeze_seconds": timing.predicted and round(timing.predicted, 1),
                "timeline": [{"step": what, "seconds": round(seconds, 2)} for what, seconds in timing.steps],
                "left_to_do": timing.left_to_do or self.missed,
                "report": self.report,
            }
        return found
