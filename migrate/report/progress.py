"""Shows progress. On a terminal one line is redrawn in place. When output is piped, a new line is printed now and
then."""

import time

from rich.live import Live

from migrate.formatting import duration
from migrate.report.console import note, plain, stderr
from migrate.state.live import Progress

_PIPED_SECONDS = 2, 30  # the interval between piped lines grows from the first to the second


class ProgressLine:
    """Is called with each progress snapshot, and with None when a pass ends."""

    def __init__(self) -> None:
        self._live: Live | None = None
        self._began = self._printed = time.monotonic()

    def __call__(self, progress: Progress | None) -> None:
        now = time.monotonic()
        if progress is None:
            if self._live:
                self._live.stop()
                self._live = None
        elif stderr.is_terminal:
            if not self._live:
                self._live = Live(console=stderr, auto_refresh=False, transient=True, redirect_stdout=False)
                self._live.start()
            self._live.update(plain(describe_progress(progress)), refresh=True)
        elif now - self._printed >= min(max((now - self._began) / 10, _PIPED_SECONDS[0]), _PIPED_SECONDS[1]):
            self._printed = now
            note(describe_progress(progress))


def describe_progress(progress: Progress) -> str:
    parts = [progress.activity]
    if progress.units:
        parts += [
            f"{progress.rows:,} rows",
            f"~{int(100 * progress.share)}%",
            f"{progress.rows_per_second:,.0f} rows/s",
        ]
        parts += [f"{progress.write_units_per_second:,.0f} units/s"] if progress.write_units_per_second else []
        parts += [f"{progress.throttles:,} throttles"] if progress.throttles else []
    if progress.units or progress.seconds_left is not None:
        parts.append("ETA unknown" if progress.seconds_left is None else f"ETA {duration(progress.seconds_left)}")
    parts += [f"held by: {progress.held_by}"] if progress.held_by else []
    return "  ".join(parts)
