"""How fast all the workers together may go: the user's budget, and what each table turns out to take."""

import asyncio
import math
import time

_CATCH_UP_SECONDS = 0.1  # unused allowance that is kept; with one grant on top, five seconds hold under 103%
GRANT_SECONDS = 0.025
_EPOCH_SECONDS = 0.5
_EPOCH_WRITES = 40  # fewer say too little about the share that is throttled
_SLOWEST_GROWTH, _FASTEST_GROWTH = 0.005, 0.25  # in one epoch
_MOST_NOISE = 0.4


class Bucket:
    """Serves callers in turn at `rate` a second. One that takes more than there is leaves a debt for the next."""

    def __init__(self, rate: float = math.inf) -> None:
        self.rate = rate
        self.waited = 0.0
        self._balance = 0.0
        self._at = time.monotonic()
        self._turn = asyncio.Lock()

    @property
    def busy(self) -> bool:
        return self._turn.locked()

    async def take(self, amount: float) -> None:
        async with self._turn:
            while self.rate < math.inf:
                now = time.monotonic()
                self._balance = min(self._balance + (now - self._at) * self.rate, _CATCH_UP_SECONDS * self.rate)
                self._at = now
                if self._balance >= 0:
                    self._balance -= amount
                    return
                await asyncio.sleep(min(-self._balance / self.rate + 0.001, 0.1))  # short, as the rate may change
                self.waited += time.monotonic() - now


class Capacity:
    """Finds the rate that a table takes, from which writes it accepts and which it throttles.

    A throttled epoch drops the rate to just under what got through. Other epochs raise it, gently at first and then
    faster. Throttles that go on after such a drop are noise that no rate would avoid, and are left to the retries.
    """

    def __init__(self, rate: float, now: float) -> None:
        self.bucket = Bucket(rate)
        self.was_throttled = False
        self._growth = _FASTEST_GROWTH
        self._noise = 0.0
        self._just_dropped = False
        self._begin_epoch(now)

    def observe(self, units: int, accepted: int, throttled: int, now: float) -> None:
        """Count the units that are about to be sent, and the writes whose replies have come."""
        self._units += units
        self._answered += accepted + throttled
        self._throttled += throttled
        elapsed = now - self._began
        if elapsed < _EPOCH_SECONDS or (self._throttled and self._answered < _EPOCH_WRITES):
            return
        share = self._throttled / max(self._answered, 1)
        expected = self._noise * self._answered
        too_fast = self._throttled > expected + 3 * math.sqrt(expected) + 0.003 * self._answered + 2
        held = self.bucket.waited > elapsed / 2
        if self._just_dropped and share < _MOST_NOISE:
            self._noise += 0.5 * (share - self._noise)
        elif share < self._noise:
            self._noise += 0.05 * (share - self._noise)
        if too_fast:
            rate = self.bucket.rate
            offered = rate if held else max(min(self._units / elapsed, rate), rate / 2 if rate < math.inf else 0)
            self.bucket.rate = max(offered * max(0.97 * (1 - share) / (1 - self._noise), 0.1), 1)
            self.was_throttled = True
            self._growth = _SLOWEST_GROWTH
        elif held:
            self.bucket.rate *= 1 + self._growth
            self._growth = min(self._growth * 1.3, _FASTEST_GROWTH)
        self._just_dropped = too_fast
        self._begin_epoch(now)

    def _begin_epoch(self, now: float) -> None:
        self._began = now
        self._units = self._answered = self._throttled = 0
        self.bucket.waited = 0
