"""The result of `status`."""

from dataclasses import asdict, dataclass
from typing import Any

from migrate.errors import ExitCode
from migrate.report.console import say, table
from migrate.report.copy import copy_counts
from migrate.report.progress import describe, moment
from migrate.state.live import Control, Progress
from migrate.state.units import Tally
from migrate.verify.compare import KINDS


@dataclass(frozen=True)
class TableStatus:
    name: str
    copy: Tally
    copied: bool
    verified: dict[str, Any] | None  # the last full verify: at, complete, missing, extra, different


@dataclass(frozen=True)
class KeyspaceStatus:
    name: str
    progress: Progress | None  # None unless something is running
    control: Control
    tables: list[TableStatus]
    current_as_of: str | None  # by the last pass of sync
    cutover_at: float | None


@dataclass(frozen=True)
class StatusResult:
    keyspaces: list[KeyspaceStatus]
    exit_code = ExitCode.CLEAN

    def to_json(self) -> dict[str, Any]:
        keyspaces = [
            {
                "name": each.name,
                "running": each.progress is not None,
                "progress": each.progress and asdict(each.progress),
                **asdict(each.control),
                "current_as_of": each.current_as_of,
                "cutover_at": each.cutover_at and moment(each.cutover_at),
            }
            for each in self.keyspaces
        ]
        tables = [
            {
                "name": each.name,
                **copy_counts(each.copy),
                "complete": each.copied,
                "verified": each.verified and each.verified | {"at": moment(each.verified["at"])},
            }
            for keyspace in self.keyspaces
            for each in keyspace.tables
        ]
        return {"keyspaces": keyspaces, "tables": tables}


def show_status(result: StatusResult) -> None:
    for keyspace in result.keyspaces:
        say(f"{keyspace.name}: {describe(keyspace.progress) if keyspace.progress else 'nothing is running'}", "bold")
        if keyspace.control.write_units:
            say(f"The budget has been set to {keyspace.control.write_units:,} write units a second.")
        rows = (
            [each.name, _copied(each), *(each.copy.counts[kind] for kind in ("written", "rejected")), _verified(each)]
            for each in keyspace.tables
        )
        table(["Table", "Copied", "Written", "Rejected", "Last verify"], rows)
        if keyspace.current_as_of:
            say(f"Synced up to {keyspace.current_as_of}.")
        if keyspace.cutover_at:
            say(f"Cut over at {moment(keyspace.cutover_at)}.")


def _copied(status: TableStatus) -> str:
    if status.copied or not status.copy.units:
        return "all" if status.copied else "not begun"
    return f"~{int(100 * status.copy.share)}% ({status.copy.units_done} of {status.copy.units} ranges)"


def _verified(status: TableStatus) -> str | None:
    if not (last := status.verified):
        return None
    found = [f"{last[kind]:,} {kind}" for kind in KINDS if last[kind]] + ["incomplete"] * (not last["complete"])
    return f"{', '.join(found) or 'clean'} at {moment(last['at'])}"
