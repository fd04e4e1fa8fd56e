"""The limits on reads and writes that hold over all the workers of a pass, and the pause."""

import asyncio
import math
from collections.abc import Mapping
from contextlib import closing, nullcontext

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.cluster.info import ClusterInfo
from migrate.cluster.latency import ReadLatency
from migrate.cluster.pool import ConnectionPool
from migrate.config.playbook import Playbook
from migrate.engines.coordinator.rates import AdaptiveRate, RateLimiter
from migrate.engines.coordinator.source_rate import LatencyRate
from migrate.engines.protocol import MAX_GRANT_UNITS, largest_page
from migrate.state.counts import Count, Counts
from migrate.state.live import HELD_BY_BUDGET, Control

GRANT_SECONDS = 0.025  # a grant covers about this much time at the current rate
# Each table asks for grants of its own. With more than a few tables the grants are stretched, so that there are fewer.
_FEW_TABLES, _MAX_STRETCH = 25, 4
_LATENCY_SECONDS = 2  # between measurements


class _Slots:
    """A semaphore that serves callers in order, and whose size may be changed at any time."""

    def __init__(self, size: int) -> None:
        self._size, self._taken = size, 0
        self._queue, self._changed = asyncio.Lock(), asyncio.Event()

    def resize(self, size: int) -> None:
        self._size = size
        self._changed.set()

    async def acquire(self) -> None:
        async with self._queue:
            while self._taken >= self._size:
                self._changed.clear()
                await self._changed.wait()
            self._taken += 1

    def release(self) -> None:
        self._taken -= 1
        self._changed.set()


class PassLimits:
    """`initial_rates` gives, by table name, the write units a second at which the search for its capacity starts."""

    def __init__(self, playbook: Playbook, initial_rates: Mapping[str, float], clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._source_limits = limits = playbook.source_limits
        self._read_slots = {is_source: _Slots(limits.concurrent_scans) for is_source in (True, False)}
        self._most_source_rows = limits.rows_per_second or math.inf
        self._source_rows = RateLimiter(self._most_source_rows, clock)
        self._source_queue = asyncio.Lock()
        self._most_latency_ms = limits.max_read_latency_ms
        self._latency_ms, self._too_slow, self._by_latency = 0.0, False, LatencyRate(clock)
        self._read_budget = RateLimiter(playbook.read_units or math.inf, clock)
        self._playbook_write_units = playbook.write_units or math.inf
        self._write_budget = RateLimiter(self._playbook_write_units, clock)
        self._tables = {table: AdaptiveRate(rate, clock) for table, rate in initial_rates.items()}
        self._unpaused = asyncio.Event()
        self._unpaused.set()

    @property
    def held_by(self) -> str | None:
        """Which of these limits is holding the pass back at this moment, in the words of the progress line."""
        if not self._unpaused.is_set():
            return "a pause"
        if self._write_budget.has_waiters:
            return HELD_BY_BUDGET
        if held := [table for table in self._tables.values() if table.limiter.has_waiters]:
            return "target write capacity" if any(table.was_throttled for table in held) else "ramping up"
        if self._by_latency.rate < self._most_source_rows and (self._too_slow or self._source_rows.has_waiters):
            return f"the source's read latency ({self._latency_ms:,.0f} ms, limit {self._most_latency_ms:,} ms)"
        return None

    def set_paused(self, paused: bool) -> None:
        if paused:
            self._unpaused.clear()
        else:
            self._unpaused.set()

    def set_write_budget(self, paced: int | None, share: float | None) -> None:
        """`paced` comes from the `pace` command, and `share` is this run's part of a budget that several runs share."""
        self._write_budget.rate = min(paced or self._playbook_write_units, share or math.inf)
        for table in self._tables.values():
            if paced and not table.was_throttled:  # the user knows that it takes this much, so skip the ramp-up
                table.limiter.rate = max(table.limiter.rate, paced)

    def set_source_limits(self, paced: Control) -> None:
        """What the `pace` command has set takes the place of the playbook's `source_limits`."""
        self._most_source_rows = paced.rows_per_second or self._source_limits.rows_per_second or math.inf
        self._most_latency_ms = paced.max_read_latency_ms or self._source_limits.max_read_latency_ms
        self._source_rows.rate = min(self._most_source_rows, self._by_latency.rate)
        self._read_slots[True].resize(paced.concurrent_scans or self._source_limits.concurrent_scans)

    @property
    def has_latency_limit(self) -> bool:
        return self._most_latency_ms is not None

    async def watch_latency(self, source: ClusterInfo) -> None:
        """Hold reads of the source to `max_read_latency_ms`, until this is cancelled."""
        with closing(ConnectionPool(source, 0)) as pool:
            latency = ReadLatency(pool)
            while True:
                if (milliseconds := await latency.measure()) is None:
                    self._too_slow = False  # an outage, which the workers report
                else:
                    self.observe_latency(milliseconds)
                await self._clock.async_sleep(_LATENCY_SECONDS)

    def observe_latency(self, milliseconds: float) -> None:
        self._latency_ms, self._too_slow = milliseconds, milliseconds > (self._most_latency_ms or math.inf)
        self._by_latency.observe(self._too_slow)
        self._source_rows.rate = min(self._most_source_rows, self._by_latency.rate)

    def charge(self, used: Counts) -> None:
        """Take from the budgets what other work has used, so that this pass gets only the rest."""
        self._source_rows.charge(used[Count.READ])
        self._read_budget.charge(used[Count.READ_UNITS])
        self._write_budget.charge(used[Count.WRITE_UNITS])

    async def begin_read(self, rows: int, is_source: bool, is_page: bool = False) -> float:
        """Wait for permission to read, and return the rows a second that the source may be read at now.

        A page is cut down to fit that rate, which may have fallen while it waited. So it pays only for what fits.
        """
        await self._unpaused.wait()
        async with self._source_queue if is_source else nullcontext():
            rate = self._source_rows.rate
            if is_source and rows:
                rows = int(min(rows, largest_page(rate))) if is_page else rows
                await self._source_rows.take(rows)
                self._by_latency.rows += rows
        await self._read_slots[is_source].acquire()
        return rate

    def end_read(self, is_source: bool) -> None:
        self._read_slots[is_source].release()

    async def pay_for_reads(self, units: int) -> None:
        await self._read_budget.take(units)
        await self._read_budget.take(0)  # this waits until the debt that the first call left has been paid off

    async def acquire_write_units(self, table_name: str, units: int, accepted: int, throttled: int) -> int:
        """Wait until both the table and the budget allow these units, and return the size of the next grant."""
        table = self._tables[table_name]
        table.observe(units, accepted, throttled)
        await self._unpaused.wait()
        await table.limiter.take(units)
        await self._write_budget.take(units)
        seconds = GRANT_SECONDS * min(max(len(self._tables) / _FEW_TABLES, 1), _MAX_STRETCH)
        return math.ceil(min(seconds * table.limiter.rate, GRANT_SECONDS * self._write_budget.rate, MAX_GRANT_UNITS))
