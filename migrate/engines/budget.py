"""How fast all the workers together may go: the user's budget, and what each table turns out to take."""

import asyncio
import math
import time
from collections import deque
from statistics import median

_CATCH_UP_SECONDS = 0.1  # unused allowance that is kept; with one grant on top, five seconds hold under 103%
GRANT_SECONDS = 0.025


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

    A throttled epoch drops the rate to just under what got through. Clean epochs raise it, gently at first and then
    faster. Throttles that are there in most epochs, whatever the rate, are noise, and are left to the retries.
    """

    _EPOCH_SECONDS = 0.5
    _EPOCH_WRITES = 50
    _LEAST_RATE = 1.0

    def __init__(self, rate: float, now: float) -> None:
        self.bucket = Bucket(rate)
        self.was_throttled = False
        self._growth = 0.25  # per epoch
        self._shares: deque[float] = deque([0.0], maxlen=9)
        self._begin_epoch(now)

    def observe(self, accepted: int, throttled: int, now: float) -> None:
        """Count write units whose replies have come."""
        self._accepted += accepted
        self._throttled += throttled
        elapsed, answered = now - self._began, self._accepted + self._throttled
        if elapsed < self._EPOCH_SECONDS * (1 if answered >= self._EPOCH_WRITES else 4):
            return
        share = self._throttled / max(answered, 1)
        noise = min(2 * median(self._shares), 0.2)
        self._shares.append(share)
        if share > noise + 0.005:
            offered = (
                self.bucket.rate if self.bucket.waited > elapsed / 2 else min(answered / elapsed, self.bucket.rate)
            )
            self.bucket.rate = max(offered * max(0.97 * (1 - share), 0.1), self._LEAST_RATE)
            self.was_throttled = True
            self._growth = 0.005
        elif self.bucket.waited > elapsed / 2:
            self.bucket.rate *= 1 + self._growth
            self._growth = min(self._growth * 1.3, 0.25)
        self._begin_epoch(now)

    def _begin_epoch(self, now: float) -> None:
        self._began = now
        self._accepted = self._throttled = 0
        self.bucket.waited = 0
