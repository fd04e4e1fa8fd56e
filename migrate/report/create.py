"""The result of `create`."""

from dataclasses import asdict, dataclass
from typing import Any

from migrate.errors import ExitCode
from migrate.keyspaces.rewrite import Dropped
from migrate.load.refusals import Refused
from migrate.report.console import say


@dataclass(frozen=True)
class CreateResult:
    keyspace: str
    dry_run: bool
    statements: list[str]  # sent, or in a dry run, to be sent
    created: list[str]  # tables by their full name on the target, as are `existing`
    existing: list[str]
    refused: list[Refused]
    dropped: list[Dropped]

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.NEEDS_ATTENTION if self.refused else ExitCode.CLEAN

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def show_create(result: CreateResult) -> None:
    if result.dry_run:
        for statement in result.statements:
            say(f"{statement}\n")
    if result.dropped:
        say("Not carried over", "bold")
        for each in result.dropped:
            say(f"  {each.object}: {each.what} ({each.why})")
        say()
    for refused in result.refused:
        say(f"Cannot create {refused.name}: {refused.reason}", "bold red")
        say(f"{refused.remedy}\n")
    verb = "to create" if result.dry_run else "created"
    counts = f"{len(result.created)} {verb}, {len(result.existing)} already there"
    refused_count = f", {len(result.refused)} refused" if result.refused else ""
    ending = " Nothing was changed." if result.dry_run else ""
    say(f"Tables in {result.keyspace}: {counts}{refused_count}.{ending}", "bold")
