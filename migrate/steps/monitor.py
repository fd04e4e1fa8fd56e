"""Connects a migration's events to the log, the hooks and the metrics, for as long as one command runs."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

from migrate.errors import (
    AnotherRunError,
    ExitCode,
    InputError,
    MigrateError,
    PausedError,
)
from migrate.monitoring.event_log import EventLog
from migrate.monitoring.events import EventStream
from migrate.monitoring.hook_queue import HookQueue
from migrate.monitoring.pass_watcher import PassWatcher
from migrate.state.directory import state_folder
from migrate.state.live import read_control
from migrate.steps.context import Migration

if TYPE_CHECKING:
    from migrate.monitoring.metrics import MigrationCollector

_ENDINGS: dict[int, str] = {
    ExitCode.CLEAN: "has finished.",
    ExitCode.NEEDS_ATTENTION: "has finished, and something needs a person.",
    ExitCode.INTERRUPTED: "was stopped. The same command carries on.",
}
# The text of an error can name a row, so an event gives only its kind. The first that fits is taken.
_FAILURES: list[tuple[type[BaseException], str, str]] = [
    (AnotherRunError, "another_run", "was refused, because another command is moving the keyspace."),
    (InputError, "refused", "was refused."),
    (PausedError, "cost_limit", "has reached max_cost."),
    (MigrateError, "incomplete", "could not finish."),
    (OSError, "incomplete", "could not finish."),
    (BaseException, "internal_error", "had an internal error."),
]


@dataclass
class Ending:
    """Set `exit_code` to that of the step's result, so that the last event has it."""

    exit_code: int = ExitCode.CLEAN


@contextmanager
def monitored(migration: Migration, command: str, metrics: "MigrationCollector | None" = None) -> Iterator[Ending]:
    """Says that the command has started, and at the end of the block that it has finished or failed."""
    events, playbook, workspace = migration.events, migration.playbook, migration.workspace
    folder = state_folder(workspace.path, playbook.keyspace)
    log = EventLog(workspace, playbook.keyspace, command, migration.notify)
    passes = PassWatcher(events, playbook.stall_seconds, lambda: read_control(folder).paused)
    migration.watchers += [passes, lambda _: log.flush()]
    ending = Ending()
    with closing(HookQueue(playbook, events)) as hooks:
        events.listeners += [log, hooks]
        if metrics:
            from migrate.monitoring.metrics import KeyspaceMetrics  # only here, to spare the import of its library

            metrics.keyspaces.append(measured := KeyspaceMetrics(events, passes, workspace))
            events.listeners.append(measured)
        events.started(command)
        try:
            yield ending
        except BaseException as error:
            _announce_end(events, exit_code_of(error), error)
            raise
        _announce_end(events, ending.exit_code)


def exit_code_of(error: BaseException) -> ExitCode:
    if isinstance(error, MigrateError):
        return error.exit_code
    return ExitCode.INTERRUPTED if isinstance(error, KeyboardInterrupt) else ExitCode.INCOMPLETE


def _announce_end(events: EventStream, exit_code: int, error: BaseException | None = None) -> None:
    if exit_code in _ENDINGS:
        events.finished(f"`{events.command}` {_ENDINGS[exit_code]}", int(exit_code))
        return
    kind = type(error) if error else InputError if exit_code == ExitCode.BAD_INPUT else MigrateError
    cause, what = next((cause, what) for each, cause, what in _FAILURES if issubclass(kind, each))
    events.failed(cause, f"`{events.command}` {what} Its output says why.", exit_code=int(exit_code))
