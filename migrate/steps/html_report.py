"""Writes the HTML report for `--report`, after a single command or from the saved state alone."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from migrate.errors import MigrateError
from migrate.report.html.run_page import Account, EndedCommand, render_run
from migrate.results.status import KeyspaceStatus
from migrate.results.throughput import ThroughputHistory
from migrate.state.directory import Workspace
from migrate.state.files import atomic_write, dated_file
from migrate.steps.context import Migration
from migrate.steps.monitor import Ending, exit_code_of
from migrate.steps.status import keyspace_status


@contextmanager
def leaving_report(migration: Migration, command: str, ending: Ending) -> Iterator[None]:
    """Writes a report however the block ends, provided that there is a record to report on."""
    throughput = ThroughputHistory()
    migration.watchers.append(throughput)
    try:
        yield
    except BaseException as error:
        with suppress(MigrateError):  # a full disk must not hide what ended the command
            _report_on_command(migration, EndedCommand(command, exit_code_of(error)), throughput)
        raise
    try:
        _report_on_command(migration, EndedCommand(command, ending.exit_code), throughput)
    except MigrateError as error:  # The result has been printed, and its exit code stands.
        migration.notify(f"No report was written. {error}")


def _report_on_command(migration: Migration, command: EndedCommand, throughput: ThroughputHistory) -> None:
    playbook, workspace = migration.playbook, migration.workspace
    if playbook.keyspace in workspace.keyspaces():
        status, target = keyspace_status(workspace, playbook.keyspace), migration.target_endpoint.identity
        account = Account(playbook, target, None, None, status, throughput, migration.spending.prices, [], command)
        migration.notify(f"Report: {workspace.location(_save(workspace, account))}")


def report_on_status(workspace: Workspace, status: KeyspaceStatus) -> Path:
    return _save(workspace, Account(None, None, None, None, status, ThroughputHistory(), None, []))


def _save(workspace: Workspace, account: Account) -> Path:
    path = dated_file(workspace.path / "reports", account.status.name, "html")
    with atomic_write(path) as file:
        file.write(render_run(account).encode(errors="replace"))
    return path
