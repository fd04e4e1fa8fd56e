"""The file events.jsonl, which holds one JSON object for each event, and which `status` reads back."""

import json
import os
import threading
from collections import deque
from collections.abc import Callable, Container
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock

from migrate.errors import MigrateError
from migrate.formatting import iso_time
from migrate.monitoring.events import EventKind, MigrationEvent
from migrate.state.directory import Workspace
from migrate.state.files import atomic_write, file_name

VERSION = 1
MOST_BYTES = 4 * 2**20  # of each file
_FILES = "events.jsonl", "events.1.jsonl", "events.2.jsonl", "events.3.jsonl"  # the newest first
_S3_FOLDER = "events"
_MOST_LINES_HELD = 2000
_LOCK_SECONDS = 1

LoggedEvent = dict[str, Any]


def event_json(event: MigrationEvent) -> LoggedEvent:
    """Returns all of an event that may leave the terminal."""
    return {
        "version": VERSION,
        "time": iso_time(event.at),
        "event": str(event.kind),
        "keyspace": event.keyspace,
        "command": event.command,
        "table": event.table,
        "cause": event.cause,
        "exit_code": event.exit_code,
        "message": event.message,
    }


class EventLog:
    """A listener that saves events. What it cannot write is held, and written with a later event or by `flush`.

    It never creates the workspace, because a command that cannot reach its clusters leaves nothing on disk.

    An object in S3 cannot be appended to, so there each keyspace and command has a file of its own, which is replaced.
    """

    def __init__(self, workspace: Workspace, keyspace: str, command: str, warn: Callable[[str], None]) -> None:
        self._workspace, self._warn = workspace, warn
        self._lines: deque[bytes] = deque(maxlen=_MOST_LINES_HELD)
        self._unsaved = self._warned = False
        self._lock = threading.Lock()
        self._path = workspace.path / _FILES[0]
        if workspace.mirror:
            self._path = workspace.path / _S3_FOLDER / f"{file_name(keyspace)}.{command}.jsonl"
            workspace.mirror.fetch_file(self._path)
            self._lines.extend(line + b"\n" for line in _lines_of(self._path))

    def __call__(self, event: MigrationEvent) -> None:
        with self._lock:
            self._lines.append(json.dumps(event_json(event)).encode() + b"\n")
            self._unsaved = True
        self.flush()

    def flush(self) -> None:
        with self._lock:
            if not (self._unsaved and os.path.isdir(self._workspace.path)):  # noqa: PTH112  # Path.is_dir can raise.
                return
            try:
                self._replace() if self._workspace.mirror else self._append()
                self._unsaved = False
            except (OSError, MigrateError) as error:
                if not self._warned:
                    self._warned = True
                    cause = getattr(error.__cause__ or error, "strerror", None) or "another command holds it"
                    self._warn(f"Cannot write {self._path}: {cause}. The migration goes on, and it is tried again.")

    def _replace(self) -> None:
        with atomic_write(self._path, durable=False) as file:
            file.writelines(self._lines)

    def _append(self) -> None:
        """Several commands can share the file, so they take turns."""
        paths, text = [self._path.with_name(name) for name in _FILES], b"".join(self._lines)
        with FileLock(self._path.with_name(".events.lock"), timeout=_LOCK_SECONDS):
            if self._path.exists() and self._path.stat().st_size + len(text) > MOST_BYTES:
                for older, newer in zip(paths[:0:-1], paths[-2::-1], strict=True):
                    with suppress(FileNotFoundError):
                        newer.replace(older)
            with open(self._path, "a+b", opener=partial(os.open, mode=0o600)) as file:
                size = file.tell()
                was_cut_short = size and os.pread(file.fileno(), 1, size - 1) != b"\n"
                file.write(b"\n" + text if was_cut_short else text)
        self._lines.clear()


def read_events(workspace: Workspace, keyspace: str) -> list[LoggedEvent]:
    """Returns the keyspace's saved events, the oldest first. Damaged lines and those of a later version are skipped."""
    paths = [workspace.path / name for name in reversed(_FILES)]
    if workspace.mirror:
        workspace.mirror.fetch_folder(workspace.path / _S3_FOLDER)
        paths = sorted((workspace.path / _S3_FOLDER).glob("*.jsonl"))
    events = []
    for line in (line for path in paths for line in _lines_of(path)):
        with suppress(ValueError, KeyError, TypeError, RecursionError):
            event = json.loads(line)
            is_whole = all(isinstance(event[key], str) for key in ("time", "event", "command", "message"))
            if is_whole and event["version"] == VERSION and event["keyspace"] == keyspace:
                events.append(event)
    return sorted(events, key=lambda event: event["time"]) if workspace.mirror else events


def _lines_of(path: Path) -> list[bytes]:
    try:
        return path.read_bytes().splitlines()
    except OSError:
        return []


def open_stalls(events: list[LoggedEvent], commands: Container[str]) -> list[LoggedEvent]:
    """Returns the stalls that have not ended since the latest start of one of these commands."""
    stalls: dict[str, LoggedEvent] = {}
    for event in (each for each in events if each["command"] in commands):
        key = repr((event.get("cause"), event.get("table")))
        if event["event"] == EventKind.STARTED:
            stalls.clear()
        elif event["event"] == EventKind.STALLED:
            stalls[key] = event
        elif event["event"] == EventKind.RECOVERED:
            stalls.pop(key, None)
    return list(stalls.values())
