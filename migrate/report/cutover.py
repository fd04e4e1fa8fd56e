"""The result of `cutover`."""

from dataclasses import dataclass
from typing import Any

from migrate.errors import ExitCode, MigrateError
from migrate.report.console import say
from migrate.report.verify import VerifyResult, show_verify


@dataclass(frozen=True)
class CutoverResult:
    verification: VerifyResult
    obstacles: list[str]

    @property
    def errors(self) -> list[MigrateError]:
        return self.verification.errors

    @property
    def exit_code(self) -> ExitCode:
        return max(self.verification.exit_code, ExitCode.NEEDS_ATTENTION) if self.obstacles else ExitCode.CLEAN

    def to_json(self) -> dict[str, Any]:
        return {"go": not self.obstacles, "obstacles": self.obstacles, **self.verification.to_json()}


def show_cutover(result: CutoverResult) -> None:
    show_verify(result.verification)
    if not result.obstacles:
        say("GO. The cut-over is on record, so copy, sync, repair and reset now refuse to write.", "bold green")
        return
    say("NO-GO:", "bold red")
    for obstacle in result.obstacles:
        say(f"  {obstacle}")
