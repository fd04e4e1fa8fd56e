"""`status` and `pace`: watch and control a run from another terminal."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from migrate import clock
from migrate.capacity.record import unrestored_capacity
from migrate.errors import InputError
from migrate.monitoring.event_log import open_stalls, read_events
from migrate.plan.table_plan import TablePlan
from migrate.results.status import KeyspaceStatus, StatusResult, TableStatus
from migrate.state import live
from migrate.state.commands import LastCommand, read_last_command, read_run
from migrate.state.directory import Workspace, state_folder
from migrate.state.following import FollowStatus, read_follow_status, read_freeze
from migrate.state.journal import Journal, read_journal
from migrate.state.live import Control
from migrate.state.spent import read_spent
from migrate.state.units import COPY, Task

_FRESH_SECONDS = 30
_RECENT_EVENTS = 10


def status(directory: Path | Workspace, keyspace: str | None = None) -> StatusResult:
    """Reports on every keyspace in the directory, or on one. It reads only saved state, and contacts no cluster."""
    workspace = Workspace.of(directory)
    return StatusResult([keyspace_status(workspace, name) for name in _keyspaces(workspace, keyspace)])


def pace(
    directory: Path | Workspace,
    keyspace: str | None = None,
    *,
    paused: bool | None = None,
    write_units: int | None = None,
    rows_per_second: int | None = None,
    concurrent_scans: int | None = None,
    max_read_latency_ms: int | None = None,
) -> StatusResult:
    """Changes a running step's limits, or pauses it. That takes effect within a second and ends with the step."""
    workspace = Workspace.of(directory)
    running = [name for name in _keyspaces(workspace, keyspace) if workspace.is_running(name)]
    if not running:
        raise InputError(f"Nothing is running in {workspace}. Give the --dir of the run.")
    if len(running) > 1:
        raise InputError(f"{len(running)} keyspaces are moving in {workspace}. Name one with --keyspace.")
    folder = state_folder(workspace.path, running[0])
    control = live.read_control(folder)
    control = replace(
        control,
        write_units=write_units or control.write_units,
        rows_per_second=rows_per_second or control.rows_per_second,
        concurrent_scans=concurrent_scans or control.concurrent_scans,
        max_read_latency_ms=max_read_latency_ms or control.max_read_latency_ms,
    )
    live.write_live_file(folder, control if paused is None else replace(control, paused=paused))
    return StatusResult([keyspace_status(workspace, running[0])])


def _keyspaces(workspace: Workspace, wanted: str | None) -> list[str]:
    names = [name for name in workspace.keyspaces() if wanted in (None, name)]
    if not names:
        of = f" of {wanted}" if wanted else ""
        raise InputError(f"No run{of} is on record in {workspace}. Give the --dir that the run was started with.")
    return names


def keyspace_status(workspace: Workspace, keyspace: str, plans: Sequence[TablePlan] = ()) -> KeyspaceStatus:
    """Covers the tables in `plans`, or else all that are on record. A lookup table is listed after its base table."""
    folder = state_folder(workspace.path, keyspace)
    progress = live.read_progress(folder) if workspace.is_running(keyspace) else None
    with read_journal(workspace, keyspace) as journal:
        names = [plan.name for plan in plans] or journal.tables()
        base_tables = {plan.name: plan.base_table for plan in plans}
        tables = [
            TableStatus(name, base_tables.get(name, record.base_table), journal.tally(Task(COPY, name)), record)
            for name in names
            for record in [journal.record(name)]
        ]
        last_command, last_run = read_last_command(journal), read_run(journal)
        raised = unrestored_capacity(journal.facts())
        follow = _follow_status(journal, last_command if progress else None)
        freeze = read_freeze(journal) if not (progress and last_command and last_command.name == "cutover") else None
        open_freeze = freeze.advice(journal) if freeze else None
    events = read_events(workspace, keyspace)
    # The journal names the step that `run` is at, and an event names the command.
    running = {"run", last_command.name.split()[0]} if progress and last_command else set()
    return KeyspaceStatus(
        keyspace,
        progress,
        live.read_control(folder) if progress else Control(),
        sorted(tables, key=lambda table: (table.base_table or table.name, table.base_table is not None, table.name)),
        last_command,
        events[-_RECENT_EVENTS:],
        open_stalls(events, running),
        read_spent(folder),
        last_run,
        raised,
        follow,
        open_freeze,
    )


def _follow_status(journal: Journal, running: LastCommand | None) -> FollowStatus | None:
    """What a follower has saved holds only while it runs, and goes on saving."""
    if not ((saved := read_follow_status(journal)) and any(journal.record(name).followed for name in journal.tables())):
        return None
    age = max(clock.now() - saved.at, 0)
    is_running = running and running.name.startswith(("follow", "cutover")) and saved.at > running.began_at
    if is_running and age < _FRESH_SECONDS:
        return saved
    why = "`follow` has not reported lately." if is_running else "`follow` is not running, or is only starting."
    lag = round((saved.lag_seconds or 0) + age, 1)
    return replace(saved, ready=False, lag_seconds=lag, predicted_freeze_seconds=None, waiting_for=[why])
