"""The playbook's `max_cost`: counting what a migration has been charged for, and pausing it at that limit.

`Spending` keeps the total over all commands, and alone decides whether the limit has been reached. It hears of a pass
only twice a second, and many pages can be written in that time. So within a pass, `CostLimiter` sizes each page to
the money that `Spending` says is left, and checks the real cost of its writes before they are sent.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.config.playbook import Playbook
from migrate.errors import PausedError
from migrate.formatting import dollar_amount
from migrate.keyspaces.prices import Prices
from migrate.state.counts import Count
from migrate.state.directory import state_folder
from migrate.state.live import Progress
from migrate.state.spent import Spent, read_spent, save_spent
from migrate.state.units import Task
from migrate.wire.messages import MAX_PAGE_ROWS

_SAVE_SECONDS = 5  # a crash leaves at most this much time uncounted
_MAX_UNITS_PER_ROW = 1_024  # a table's rows are assumed to cost this much until its pages show otherwise
_PAGE_SHARE = 1 / 8  # a page may reserve this share of the unreserved money, in case its rows cost more than expected
_POLL_SECONDS = 0.005
_ROUNDING = 1e-12  # dollars


class Spending:
    """What one keyspace's migration has cost so far.

    The total is kept in a file, which is written only while the journal's lock keeps other commands away.
    `find_prices` is called when the prices are first needed.
    """

    def __init__(
        self, playbook: Playbook, directory: Path, find_prices: Callable[[], Prices], clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self.limit = playbook.max_cost
        self.replica_unit_price = 0.0  # what the keyspace's other Regions charge for one write unit, all together
        self._playbook = playbook
        self._folder = state_folder(directory, playbook.keyspace)
        self._find_prices = find_prices
        self._clock = clock
        self._before_pass: Spent | None = None  # None between passes
        self._total = self._saved = Spent()
        self._saved_at = 0.0
        self._dollars_an_hour = self._hourly_counted_at = 0.0

    @cached_property
    def prices(self) -> Prices:
        return self._find_prices()

    def afford(self, dollars: float) -> None:
        """Raise PausedError unless a one-off cost leaves some of the limit for reads and writes."""
        if self.limit and read_spent(self._folder).dollars(self.prices) + dollars >= self.limit:
            why = f"pre-warming, at about {dollar_amount(dollars)}, would use up" if dollars else "its cost has reached"
            raise self._paused(f"nothing is bought for {self._playbook.keyspace}, since {why}")

    def charge(self, dollars: float) -> None:
        """Add a cost of capacity to the total. Call it only between passes."""
        if dollars:
            spent = read_spent(self._folder)
            save_spent(self._folder, replace(spent, capacity_dollars=spent.capacity_dollars + dollars))

    def add(self, write_units: int, read_units: int) -> None:
        """Count units that were used outside any pass. Raises PausedError if they reach the limit between passes."""
        before = self._before_pass or read_spent(self._folder)
        after = replace(before, write_units=before.write_units + write_units, read_units=before.read_units + read_units)
        if self._before_pass is not None:
            self._before_pass = after
        elif after != before:
            save_spent(self._folder, after)
            if self.limit and after.dollars(self.prices) >= self.limit:
                raise self.limit_reached_error()

    @contextmanager
    def renting(self, dollars_an_hour: float) -> Iterator[None]:
        """Count the hourly price of provisioned capacity for as long as the block lasts."""
        self._dollars_an_hour, self._hourly_counted_at = dollars_an_hour, self._clock.now()
        try:
            yield
        finally:
            rest, self._dollars_an_hour = self._take_hourly_cost(), 0
            self.charge(rest)

    def record(self, progress: Progress) -> None:
        """Bring the total up to date with the pass under way."""
        if self._before_pass is None:
            self._before_pass = self._total = self._saved = read_spent(self._folder)
        self._total = Spent(
            self._before_pass.write_units + progress.write_units,
            self._before_pass.read_units + progress.read_units,
            self._total.capacity_dollars + self._take_hourly_cost(),
            self._before_pass.replica_dollars + progress.write_units * self.replica_unit_price,
        )
        if self._clock.monotonic() - self._saved_at > _SAVE_SECONDS:
            self._save()

    def end_pass(self) -> None:
        if self._before_pass is not None:
            self._before_pass = None
            self._save()

    def dollars_left(self, write_units: int, read_units: int) -> float:
        """Return what is left of the limit once the pass under way has used this many units."""
        assert self.limit and self._before_pass is not None
        before = replace(self._before_pass, capacity_dollars=self._total.capacity_dollars)
        return self.limit - before.dollars(self.prices) - self.cost(write_units, read_units)

    def cost(self, write_units: int, read_units: int) -> float:
        """Return the dollars that these units cost, with the writes repeated in each of the keyspace's Regions."""
        return Spent(write_units, read_units).dollars(self.prices) + write_units * self.replica_unit_price

    def limit_reached_error(self) -> PausedError:
        return self._paused(f"{self._playbook.keyspace} has reached, or with its next rows would pass,")

    def _take_hourly_cost(self) -> float:
        """Return the cost of provisioned capacity since the last call."""
        since, self._hourly_counted_at = self._hourly_counted_at, self._clock.now()
        return self._dollars_an_hour * (self._hourly_counted_at - since) / 3_600

    def _paused(self, why: str) -> PausedError:
        limit, place = dollar_amount(self.limit or 0), self._playbook.where("max_cost")
        return PausedError(f"Paused at max_cost: {why} the {limit} that {place} allows. To go on, raise that limit.")

    def _save(self) -> None:
        if self._total != self._saved:
            save_spent(self._folder, self._total)
            self._saved, self._saved_at = self._total, self._clock.monotonic()


class CostLimiter:
    """Keeps one pass within the limit. Pages get smaller as the money runs out, until they have one row each.

    Each page reserves its expected cost before it is read, and pays its real cost once it has been written. In
    between, its writes must be afforded, which stops a page whose rows are far more expensive than those before.
    """

    def __init__(self, spending: Spending, clock: Clock = SYSTEM_CLOCK) -> None:
        self.spending = spending
        self._clock = clock
        self._write_units = self._read_units = 0
        self._afforded_units = 0
        self._cheapest_row = 0.0  # the lowest cost of a row, on average over a page; 0 until a page has cost anything
        self._reserved: dict[int, float] = {}  # dollars, by the id of the work unit whose page is under way
        self._row_costs: dict[Task, float] = {}
        self._queue = asyncio.Lock()

    @property
    def exhausted(self) -> bool:
        """Whether there is no money left for even one more row."""
        left = self._dollars_left()
        return left <= 0 or left < self._cheapest_row - _ROUNDING

    def afford_writes(self, units: int) -> bool:
        """Set aside the money for write units that are about to be sent. Returns False if too little is left."""
        total = max(self._afforded_units, self._write_units) + units
        if affordable := self.spending.dollars_left(total, self._read_units) >= -_ROUNDING:
            self._afforded_units = total
        return affordable

    async def reserve(self, unit_id: int, task: Task, still_wanted: Callable[[], bool]) -> int:
        """Return how many rows the unit's next page may have, or 0 if the money is gone or the page is not wanted."""
        async with self._queue:
            while still_wanted() and not self.exhausted:
                row_cost = self._row_cost(task)
                share = _PAGE_SHARE * (self._dollars_left() - sum(self._reserved.values()))
                if share >= row_cost or not self._reserved:  # the last rows go one at a time
                    rows = MAX_PAGE_ROWS if share >= MAX_PAGE_ROWS * row_cost else max(int(share / row_cost), 1)
                    self._reserved[unit_id] = rows * row_cost
                    return rows
                await self._clock.async_sleep(_POLL_SECONDS)
        return 0

    def pay(self, unit_id: int, task: Task, counts: Counter[str]) -> None:
        """Replace a reservation with the real cost. `counts` has the units of every table that the page filled."""
        self.release(unit_id)
        self._write_units += counts[Count.WRITE_UNITS]
        self._read_units += counts[Count.READ_UNITS]
        cost = self.spending.cost(counts[Count.WRITE_UNITS], counts[Count.READ_UNITS])
        if cost and counts[Count.READ]:
            self._cheapest_row = min(cost / counts[Count.READ], self._cheapest_row or math.inf)
        if cost or counts[Count.READ]:
            # The estimate rises at once after an expensive page, but falls only by half after a cheap one.
            self._row_costs[task] = max(cost / max(counts[Count.READ], 1), self._row_cost(task) / 2)

    def release(self, unit_id: int) -> None:
        self._reserved.pop(unit_id, None)

    def _dollars_left(self) -> float:
        return self.spending.dollars_left(self._write_units, self._read_units)

    def _row_cost(self, task: Task) -> float:
        cost = self.spending.cost
        return self._row_costs.get(task, max(cost(_MAX_UNITS_PER_ROW, 0), cost(0, _MAX_UNITS_PER_ROW)))
