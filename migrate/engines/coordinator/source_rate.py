"""Lowers the rate at which the source is read while the application's reads there are slow, and raises it
afterwards."""

import math

from migrate.clock import SYSTEM_CLOCK, Clock

SLOWEST_ROWS_PER_SECOND = 100  # the latency may have another cause, so the migration never stands still for it
_CUT, _GROWTH = 0.5, 1.5
_UNUSED = 4  # a limit this many times above the real rate holds nothing back, and is lifted


class LatencyRate:
    """`rate` is the rows a second that the latency allows. The owner adds each read's rows to `rows`."""

    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self.rate = math.inf
        self.rows = 0
        self._clock = clock
        self._since = clock.monotonic()

    def observe(self, too_slow: bool) -> None:
        now = self._clock.monotonic()
        real_rate = self.rows / max(now - self._since, 1e-3)
        self.rows, self._since = 0, now
        if too_slow:
            self.rate = max(_CUT * min(self.rate, real_rate), SLOWEST_ROWS_PER_SECOND)
        elif real_rate:
            self.rate = self.rate * _GROWTH if self.rate < _UNUSED * real_rate else math.inf
