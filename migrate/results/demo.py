"""The result of `demo`, with its JSON and its exit code."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from migrate.errors import ExitCode
from migrate.results.cutover import CutoverResult
from migrate.results.run import RunResult


@dataclass(frozen=True)
class DemoTable:
    """The rows that a table was seeded with, and what each step reported. A figure is None if its step did not
    finish."""

    name: str
    seeded: int
    oversized: int
    rejected: int | None
    stored: int | None  # counted on the node behind the rehearsal target
    differences: int | None

    @property
    def as_expected(self) -> bool:
        return self.rejected == self.differences == self.oversized and self.stored == self.seeded - self.oversized


@dataclass(frozen=True)
class DemoCutover:
    """The cut-over under the demo's application, and the orders that it placed."""

    result: CutoverResult
    orders_on_source: int
    orders_on_target: int
    orders_stored: int  # counted on the node behind the rehearsal target

    @property
    def as_expected(self) -> bool:
        return self.result.recorded and self.orders_stored == self.orders_on_source + self.orders_on_target

    def to_json(self) -> dict[str, Any]:
        orders = {name: count for name, count in vars(self).items() if name != "result"}
        return {**self.result.to_json(), **orders, "as_expected": self.as_expected}


@dataclass(frozen=True)
class DemoResult:
    run: RunResult
    tables: list[DemoTable]
    cutover: DemoCutover | None  # None if the run could not finish
    directory: Path
    report: Path

    @property
    def exit_code(self) -> ExitCode:
        """The demo's index and oversized row make its run need attention. That is expected, so the demo is clean."""
        if self.run.exit_code > ExitCode.NEEDS_ATTENTION:
            return self.run.exit_code
        is_clean = all(each.as_expected for each in self.tables) and self.cutover and self.cutover.as_expected
        return ExitCode.CLEAN if is_clean else ExitCode.NEEDS_ATTENTION

    @property
    def errors(self) -> list[object]:
        return self.run.errors

    def to_json(self) -> dict[str, Any]:
        tables = [{**asdict(each), "as_expected": each.as_expected} for each in self.tables]
        return {
            "tables": tables,
            "cutover": self.cutover and self.cutover.to_json(),
            "directory": self.directory,
            "report": self.report,
            "run": self.run.to_json(),
        }
