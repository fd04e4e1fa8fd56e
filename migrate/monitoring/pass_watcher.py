"""Follows the engine's progress snapshots, to total the work of all passes and to notice when a pass stands still."""

from collections.abc import Callable

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.formatting import duration
from migrate.monitoring.events import EventStream
from migrate.state.live import HELD_BY_BUDGET, Progress

NO_PROGRESS = "no_progress"
TOTALS = "rows", "write_units", "read_units", "throttles"  # fields of `Progress`
_SIGNS_OF_PROGRESS = "rows", "write_units", "read_units", "units_done"


class PassWatcher:
    """Is called with each snapshot, and with None when a pass ends.

    Rows count only when their page is done, which a small budget can make slow. So a wait for the budget is no stall,
    and nor is a pause or a wait between passes.
    """

    def __init__(
        self, events: EventStream, stall_seconds: float, is_paused: Callable[[], bool], clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.progress: Progress | None = None
        self.totals = dict.fromkeys(TOTALS, 0)
        self._events, self._stall_seconds, self._is_paused, self._clock = events, stall_seconds, is_paused, clock
        self._last: Progress | None = None
        self._moved_at = clock.monotonic()

    def __call__(self, progress: Progress | None) -> None:
        self.progress, now = progress, self._clock.monotonic()
        before, self._last = self._last, progress if progress and progress.units else None
        if not (before and self._last):  # A pass's first snapshot holds the work of earlier runs.
            self._moved_at = now
            return
        gained = {name: max(getattr(progress, name) - getattr(before, name), 0) for name in {*TOTALS, "units_done"}}
        for name in TOTALS:
            self.totals[name] += gained[name]
        if any(gained[name] for name in _SIGNS_OF_PROGRESS):
            self._moved_at = now
            self._events.recovered(NO_PROGRESS)
        elif self._last.held_by == HELD_BY_BUDGET or self._is_paused():
            self._moved_at = now
        elif now - self._moved_at >= self._stall_seconds:
            held_by = self._last.held_by  # which can quote a server's error
            message = f"No row has moved for {duration(now - self._moved_at)}."
            self._events.stalled(NO_PROGRESS, message, detail=f"Held by: {held_by}." if held_by else "")
