"""Runs the hooks of events in a thread of their own, one at a time and in order, so that none can hold up rows."""

import queue
import threading

from migrate.config.hooks import Hook
from migrate.config.playbook import Playbook
from migrate.monitoring.event_log import event_json
from migrate.monitoring.events import EventStream, MigrationEvent
from migrate.monitoring.hook_command import run_hook

HOOK_FAILED = "hook_failed"
_MOST_WAITING = 100
_SECONDS_AT_EXIT = 10


class HookQueue:
    """A listener. Call `close` when the command has sent its last event."""

    def __init__(self, playbook: Playbook, events: EventStream) -> None:
        self._playbook, self._events = playbook, events
        self._waiting: queue.SimpleQueue[MigrationEvent | None] = queue.SimpleQueue()
        self._overflowing = False
        self._give_up = threading.Event()
        self._give_up_on_failure = threading.Event()
        self._thread = threading.Thread(target=self._run_hooks, name="hooks", daemon=True)
        self._thread.start()

    def __call__(self, event: MigrationEvent) -> None:
        if event.kind.name not in Hook.__members__ or not self._playbook.hooks.command(Hook(event.kind)):
            return
        if self._waiting.qsize() < _MOST_WAITING or event.exit_code is not None:
            self._overflowing = False
            self._waiting.put(event)
        elif not self._overflowing:
            self._overflowing = True
            self._events.notice(f"{_MOST_WAITING} hooks are waiting, so later ones are skipped.", cause=HOOK_FAILED)

    def close(self) -> None:
        """Gives the remaining hooks a short time. The one that reports the command's own failure gets its full time,
        unless the user interrupts."""
        self._waiting.put(None)
        try:
            self._thread.join(_SECONDS_AT_EXIT)
            self._give_up.set()
            self._thread.join()
        finally:
            self._give_up.set()
            self._give_up_on_failure.set()
            self._thread.join(1)

    def _run_hooks(self) -> None:
        while event := self._waiting.get():
            give_up = self._give_up if event.exit_code is None else self._give_up_on_failure
            fields = event_json(event).items()
            variables = {
                name.upper(): "" if value is None else str(value) for name, value in fields if name != "version"
            }
            seconds = self._playbook.hooks.timeout_seconds
            if problem := run_hook(self._playbook, Hook(event.kind), seconds, variables, give_up):
                self._events.notice(problem, cause=HOOK_FAILED)
