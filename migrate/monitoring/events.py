"""The stream of events through which a step says how its migration is going.

An event leaves this machine through logs, hooks and alerts. So its `message` holds only the toolkit's own words,
numbers, and the names of tables, columns and nodes. Anything that could name a row, which includes the text of any
error, goes in `detail`, and only the terminal shows that.
"""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import TypedDict, Unpack

from migrate import clock
from migrate.config.secrets import without_secrets
from migrate.plurals import counted


class EventKind(StrEnum):
    STARTED = "started"
    NOTICE = "notice"
    STALLED = "stalled"
    RECOVERED = "recovered"
    READY = "ready"
    FAILED = "failed"
    FINISHED = "finished"


@dataclass(frozen=True)
class MigrationEvent:
    kind: EventKind
    at: float
    keyspace: str
    command: str
    message: str
    table: str | None = None
    cause: str | None = None  # a fixed word such as "no_progress", for programs to match
    exit_code: int | None = None
    detail: str = field(default="", repr=False)


class Gauges(TypedDict, total=False):
    """The latest measurements of a keyspace. None means that a value is not known at the moment."""

    ready: bool
    lag_seconds: float | None
    predicted_freeze_seconds: float | None
    gaps: int | None
    pending_keys: int | None


Listener = Callable[[MigrationEvent], None]


class EventStream:
    """Passes one keyspace's events to its listeners, which must neither block nor raise. Any thread may report to it.

    A condition is announced only when it changes, so a loop can report what it sees in every round.
    """

    def __init__(self, keyspace: str) -> None:
        self.keyspace = keyspace
        self.command = ""
        self.listeners: list[Listener] = []
        self._gauges = Gauges()
        self._stalls: set[tuple[str, str | None]] = set()
        self._with_rejects: set[str] = set()
        self._lag_set_at = 0.0
        self._announced_ready = False
        self._lock = threading.Lock()

    @property
    def gauges(self) -> Gauges:
        """The lag grows until it is set again, so that a step which hangs does not seem to be keeping up."""
        with self._lock:
            gauges = self._gauges.copy()
            if (lag := gauges.get("lag_seconds")) is not None:
                gauges["lag_seconds"] = lag + clock.now() - self._lag_set_at
        return gauges

    @property
    def stalls(self) -> set[tuple[str, str | None]]:
        """The cause and the table of each stall that has not ended."""
        with self._lock:
            return self._stalls.copy()

    def set_gauges(self, **values: Unpack[Gauges]) -> None:
        """Changes the given gauges. After `ready=False`, the next call of `ready` is announced again."""
        with self._lock:
            self._gauges.update(values)
            if "lag_seconds" in values:
                self._lag_set_at = clock.now()
            self._announced_ready &= values.get("ready", True)

    def started(self, command: str) -> None:
        """Does nothing if a command has already started, as when `run` goes on to its next step."""
        if not self.command:
            self.command = command
            self._send(EventKind.STARTED, f"`{command}` has started.")

    def notice(self, message: str, *, table: str | None = None, cause: str | None = None, detail: str = "") -> None:
        self._send(EventKind.NOTICE, message, table, cause, detail)

    def rejected(self, table: str, rows: int) -> None:
        """Says so when a table has rejected rows, and had none at the last call."""
        with self._lock:
            is_new = rows > 0 and table not in self._with_rejects
            (self._with_rejects.add if rows else self._with_rejects.discard)(table)
        if is_new:
            message = f"{table} has {counted(rows, 'rejected row')}, saved under rejects/ in --dir with the reason."
            self.notice(message, table=table, cause="rejected")

    def stalled(self, cause: str, message: str, *, table: str | None = None, detail: str = "") -> None:
        """Begins a stall, which lasts until `recovered` is called with the same cause and table."""
        with self._lock:
            is_new = (cause, table) not in self._stalls
            self._stalls.add((cause, table))
        if is_new:
            self._send(EventKind.STALLED, message, table, cause, detail)

    def recovered(self, cause: str, message: str = "Rows are moving again.", *, table: str | None = None) -> None:
        """Does nothing unless there is such a stall."""
        with self._lock:
            was_stalled = (cause, table) in self._stalls
            self._stalls.discard((cause, table))
        if was_stalled:
            self._send(EventKind.RECOVERED, message, table, cause)

    def ready(self, message: str) -> None:
        """Says that a cut-over can begin, and sets the `ready` gauge."""
        with self._lock:
            is_new, self._announced_ready = not self._announced_ready, True
            self._gauges["ready"] = True
        if is_new:
            self._send(EventKind.READY, message)

    def failed(
        self, cause: str, message: str, *, table: str | None = None, detail: str = "", exit_code: int | None = None
    ) -> None:
        """Says that the command, or its work on one table, has ended without finishing."""
        self._send(EventKind.FAILED, message, table, cause, detail, exit_code)

    def finished(self, message: str, exit_code: int) -> None:
        self._send(EventKind.FINISHED, message, exit_code=exit_code)

    def _send(
        self,
        kind: EventKind,
        message: str,
        table: str | None = None,
        cause: str | None = None,
        detail: str = "",
        exit_code: int | None = None,
    ) -> None:
        message, detail = without_secrets(message), without_secrets(detail)
        event = MigrationEvent(kind, clock.now(), self.keyspace, self.command, message, table, cause, exit_code, detail)
        for listener in tuple(self.listeners):
            listener(event)
