"""Rate limiting: a token bucket, and the search for the write rate that a table accepts without throttling."""

import asyncio
import math
from dataclasses import dataclass

from migrate.clock import SYSTEM_CLOCK, Clock

# A limiter keeps this much unused rate. With one grant on top, any five seconds stay under 103% of the limit.
_BURST_SECONDS = 0.1

# The rate is raised once in each step, by a growth that itself grows. From the slowest, the rate doubles in 14 s.
_STEP_SECONDS = 0.5
_FASTEST_GROWTH, _SLOWEST_GROWTH, _ACCELERATION = 0.3, 0.004, 1.11
# A round that ends this many times above its average gives only a rough estimate, so the next one grows faster.
_FAR_ABOVE_AVERAGE, _GROWTH_WHEN_UNSURE = 1.5, 0.08
_UNDERSHOOT = 0.95  # a round starts at this share of the estimated capacity
_DEEPEST_CUT = 0.9  # the estimate is at least this share of what is being accepted at the moment of the cut
_STALE_REPLY_SECONDS = 0.25  # for this long after a cut, the replies still belong to the rate before it
_TOLERATED_SHARE = 0.003  # this share of throttled writes is never a reason to slow down
# Writes are sent in bursts, and a slight excess can throttle a third of one. It takes more to show a fall in capacity.
_SIGNIFICANT_THROTTLES, _SIGNIFICANT_SHARE = 8, 0.4
_MAX_NOISE = 0.4  # a larger share of throttles at the start of a round means that the cut was not deep enough
_NOISE_SAMPLE_WRITES = 40  # fewer writes say too little about the noise
# The last capacity that was found is forgotten gradually, and no cut goes below this share of what is remembered.
_HALF_LIFE_SECONDS, _MIN_SHARE_OF_REMEMBERED = 20, 0.05


class RateLimiter:
    """A token bucket that serves callers in order, at `rate` tokens a second. The rate may be changed at any time.

    A caller may take more than there is. That leaves a debt, which the next caller waits for.
    """

    def __init__(self, rate: float = math.inf, clock: Clock = SYSTEM_CLOCK) -> None:
        self.rate = rate
        self.seconds_waited = 0.0
        self._clock = clock
        self._balance = 0.0
        self._refilled_at = clock.monotonic()
        self._queue = asyncio.Lock()

    @property
    def has_waiters(self) -> bool:
        return self._queue.locked()

    def charge(self, amount: float) -> None:
        """Take tokens without waiting for them."""
        if self.rate < math.inf:
            self._refill()
            self._balance -= amount

    def _refill(self) -> float:
        now = self._clock.monotonic()
        self._balance = min(self._balance + (now - self._refilled_at) * self.rate, _BURST_SECONDS * self.rate)
        self._refilled_at = now
        return now

    async def take(self, amount: float) -> None:
        async with self._queue:
            while self.rate < math.inf:
                now = self._refill()
                if self._balance >= 0:
                    self._balance -= amount
                    return
                # Each sleep is short, because the rate may change in the meantime.
                await self._clock.async_sleep(min(-self._balance / self.rate + 0.001, 0.1))
                self.seconds_waited += self._clock.monotonic() - now


@dataclass
class _ReplyCounts:
    answered: float = 0
    throttled: float = 0

    @property
    def throttled_share(self) -> float:
        return self.throttled / max(self.answered, 1)

    def add(self, answered: float, throttled: float) -> None:
        self.answered += answered
        self.throttled += throttled


class AdaptiveRate:
    """Finds a table's write capacity from the writes that it accepts and throttles, and holds `limiter` to that.

    A table starts to throttle once it has used up the burst capacity that it had saved. We then cut the rate. A round
    lasts from one cut to the next, and the average rate that the table accepted during a round is its capacity. Each
    round starts just below that and speeds up, gently at first and then ever faster, so the table spends in the second
    part of the round what it saved in the first.

    At the start of a round the rate is below the capacity, so throttles there are noise that no rate would avoid. That
    share of throttles is measured, and is left to the retries.

    A table can also refuse everything for a moment, which says nothing about its capacity. So the last capacity that
    was found is remembered for a while: cuts stop short of zero, and the rate heads straight back towards it.
    """

    def __init__(self, rate: float, clock: Clock = SYSTEM_CLOCK) -> None:
        self.limiter = RateLimiter(rate, clock)
        self.was_throttled = False
        self._clock = clock
        self._growth = _FASTEST_GROWTH
        self._noise_samples = _ReplyCounts()
        self._sampling_noise = False
        self._recent_units = self._recent_writes = 0.0  # their ratio is the average size of a write
        self._last_capacity, self._last_capacity_at = 0.0, clock.monotonic()
        self._begin_round(clock.monotonic())

    def observe(self, units: int, accepted: int, throttled: int) -> None:
        """Count the write units that are about to be sent, and the writes whose replies have arrived."""
        now = self._clock.monotonic()
        self._recent_units += units
        self._recent_writes += accepted + throttled
        self._round_units += units
        self._round_accepted += accepted
        if not self.was_throttled or now - self._round_began_at > _STALE_REPLY_SECONDS:
            self._round.add(accepted + throttled, throttled)
            if self._is_too_fast(accepted + throttled, throttled):
                self._cut(now)
        if now - self._stepped_at >= _STEP_SECONDS:
            self._step_up(now)

    @property
    def _noise(self) -> float:
        return self._noise_samples.throttled / (self._noise_samples.answered + _NOISE_SAMPLE_WRITES)

    def _remembered_capacity(self, now: float) -> float:
        return self._last_capacity * math.exp2((self._last_capacity_at - now) / _HALF_LIFE_SECONDS)

    def _begin_round(self, now: float) -> None:
        self._round_began_at = self._stepped_at = now
        self._round_units = self._round_accepted = self.limiter.seconds_waited = 0
        self._round = _ReplyCounts()
        self._latest = _ReplyCounts()  # since the throttles last were no more than the noise

    def _step_up(self, now: float) -> None:
        if self._sampling_noise and self._round.answered >= _NOISE_SAMPLE_WRITES:
            self._end_noise_sample()
            self.limiter.rate /= 1 - self._noise
        if self.limiter.seconds_waited > (now - self._stepped_at) / 2:  # otherwise something else sets the pace
            halfway_back = (_UNDERSHOOT * self._remembered_capacity(now) / self.limiter.rate - 1) / 2
            self.limiter.rate *= 1 + max(self._growth, min(halfway_back, 1))
            self._growth = min(self._growth * _ACCELERATION, _FASTEST_GROWTH)
        self._stepped_at, self.limiter.seconds_waited = now, 0

    def _is_too_fast(self, answered: int, throttled: int) -> bool:
        """Whether the latest throttles outnumber the noise by more than chance explains. This is a CUSUM test."""
        self._latest.add(answered, throttled)
        excess = self._latest.throttled - (_TOLERATED_SHARE + 1.25 * self._noise) * self._latest.answered
        if excess <= 0:
            self._latest = _ReplyCounts()
        return excess > 1.5 + min(self._noise_samples.throttled, 20)

    def _cut(self, now: float) -> None:
        """Estimate the capacity from the round that is ending, and begin the next round just below it."""
        seconds = max(now - self._round_began_at, _STALE_REPLY_SECONDS)
        rate = self.limiter.rate if self.limiter.rate < math.inf else self._round_units / seconds
        average = self._round_units / seconds * (1 - self._round.throttled_share)
        accepted_now = rate * max(1 - self._latest.throttled_share, 0.1)
        if self._sampling_noise:
            # These may be slow replies to the rate before the last cut, and then they outnumber what was sent since.
            average = max(average, self._round_accepted / seconds * self._recent_units / self._recent_writes)
            self._end_noise_sample()
            self._growth = _SLOWEST_GROWTH
        else:
            self._last_capacity, self._last_capacity_at = average if seconds > _STEP_SECONDS else 0, now
            if self._latest.throttled >= max(_SIGNIFICANT_THROTTLES, _SIGNIFICANT_SHARE * self._latest.answered):
                average = min(average, accepted_now)  # the average is too high if the capacity has fallen
            self._growth = _GROWTH_WHEN_UNSURE if rate > _FAR_ABOVE_AVERAGE * average else _SLOWEST_GROWTH
        # The average is too low if the capacity has grown, or if the source was slow for a time.
        rate = _UNDERSHOOT * min(max(average, _DEEPEST_CUT * accepted_now), rate)
        self.limiter.rate = max(rate, _MIN_SHARE_OF_REMEMBERED * self._remembered_capacity(now), 1)
        self._recent_units, self._recent_writes = 0.9 * self._recent_units, 0.9 * self._recent_writes
        self.was_throttled = self._sampling_noise = True
        self._begin_round(now)

    def _end_noise_sample(self) -> None:
        """Add the start of this round to the earlier samples. A start with no throttle makes those count for little."""
        self._sampling_noise = False
        if self._round.throttled_share < _MAX_NOISE:
            weight, earlier = 0.9 if self._round.throttled else 0.3, self._noise_samples
            self._noise_samples = _ReplyCounts(weight * earlier.answered, weight * earlier.throttled)
            self._noise_samples.add(self._round.answered, self._round.throttled)
