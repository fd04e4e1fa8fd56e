"""Slowing down the reads of a table on Amazon Keyspaces when it throttles them, and speeding up again afterwards."""

import asyncio
import math

from migrate.clock import SYSTEM_CLOCK, Clock

_SAMPLE_SECONDS = 1
_TOLERATED_SHARE = 0.1  # fewer throttles than this share of the reads are left to the retries
_CUT = 0.8
# The rate grows with the square of the time since a cut. It is back where it was after 3 s, and 4 times that after 12.
_GROWTH = 0.03
_SAVED_SECONDS = 0.5  # the time that a read itself takes counts towards its payment, up to this much
_LONGEST_SLEEP = 0.25  # because the rate grows meanwhile


class AdaptiveReadRate:
    """Holds one reader to the read units a second that its table has lately served. It sets no limit until a throttle.

    Readers in other workers do the same, so together they settle near the table's capacity.
    """

    def __init__(self, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._rate_after_cut = math.inf
        self._cut_at = self._sampled_at = self._repaid_at = clock.monotonic()
        self._units = self._served = self._throttled = 0  # in the present sample
        self._debt = 0.0
        self._queue = asyncio.Lock()

    async def pay(self, units: int, served: int, throttled: int) -> None:
        """Count the reads that were served and throttled since the last call, and wait until their units are paid
        for."""
        self._sample(units, served, throttled)
        if self._rate_after_cut < math.inf:
            async with self._queue:
                self._repay()
                self._debt += units
                while self._debt > 0:
                    await self._clock.async_sleep(min(self._debt / self._rate + 0.001, _LONGEST_SLEEP))
                    self._repay()

    @property
    def _rate(self) -> float:
        return self._rate_after_cut * (1 + _GROWTH * (self._clock.monotonic() - self._cut_at) ** 2)

    def _sample(self, units: int, served: int, throttled: int) -> None:
        self._units += units
        self._served += served
        self._throttled += throttled
        now = self._clock.monotonic()
        if (seconds := now - self._sampled_at) < _SAMPLE_SECONDS:
            return
        if self._throttled > _TOLERATED_SHARE * (self._served + self._throttled):
            self._rate_after_cut, self._cut_at = max(_CUT * min(self._units / seconds, self._rate), 1), now
        self._sampled_at, self._units, self._served, self._throttled = now, 0, 0, 0

    def _repay(self) -> None:
        since, self._repaid_at = self._repaid_at, self._clock.monotonic()
        self._debt = max(self._debt - self._rate * (self._repaid_at - since), -_SAVED_SECONDS * self._rate)
