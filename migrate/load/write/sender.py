"""Sending writes once, without retries, at the rate that the budget, the table and each partition allow."""

import asyncio
import math
import time
from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from migrate import clock
from migrate.cluster.retry import THROTTLES, RetryPolicy
from migrate.cql.batch import NEVER
from migrate.cql.cells import offsets
from migrate.cql.kernels import Hashes, Ints
from migrate.engines.api import Worker
from migrate.keyspaces import limits
from migrate.load.side import TableSide
from migrate.load.write.pacer import PartitionPacer
from migrate.load.write.refusals import Refusals
from migrate.state.counts import Count, Counts
from migrate.wire.messages import RequestError
from migrate.wire.splice import BoundStatements

_EARLY_SECONDS = 0.05  # a write may go this much before its partition's turn, so that they go in bunches
_WIDE_ROWS = 16
_LATE_SECONDS = 5
_STALE_SECONDS = 3600  # well inside the two days after which Keyspaces refuses a timestamp


class StaleReadError(Exception):
    """The rows were read so long ago, as before a long pause, that they must be read again."""


@dataclass
class SendResult:
    """What became of some writes, each identified by its position among those that were given."""

    errors: dict[int, RequestError] = field(default_factory=dict)
    expired: list[int] = field(default_factory=list)
    # Writes with a TTL that were answered so slowly that their expiry may be too late.
    late: list[int] = field(default_factory=list)
    counts: Counts = field(default_factory=Counter)
    held: int | None = None  # a write that waited long for its partition


class Sender:
    """Sends the writes of one worker to one table."""

    def __init__(self, worker: Worker, target: TableSide, name: str) -> None:
        self.accepted = 0  # the number of writes that the target has acknowledged so far
        self.worker = worker
        self.target = target
        managed = target.cluster_info.capabilities.managed
        self.refusals = Refusals(target.label, worker.config.retry_seconds, managed=managed)
        self._name = name
        self._pool = worker.pool(target.cluster_info)
        self._pacer = PartitionPacer() if target.cluster_info.capabilities.limited else None
        # Writes ask for budget in turn, so that grants cannot pile up into a burst. Pages of one wide partition have
        # a queue of their own: it cannot catch up later, and would hold the end of the copy to its own low limit.
        self._budget_lock, self._wide_budget_lock = asyncio.Lock(), asyncio.Lock()
        self._grant = 1
        self._reported = 0
        self._throttled = 0

    def retry_policy(self) -> RetryPolicy:
        return RetryPolicy(f"write to {self.target.label}", self.worker.config.retry_seconds)

    async def send(
        self,
        bound: BoundStatements,
        expiries: Ints,
        units: Ints,
        partitions: Hashes,
        *,
        read_at: float,
        batched: bool,
        expired_before: float = math.inf,
    ) -> SendResult:
        """Send each bound statement once. Its TTL is worked out from its expiry at the moment of sending.

        Raises StaleReadError if `read_at` is too long ago. With `batched`, writes go in unlogged batches. A statement
        whose expiry has passed is left out if that is `expired_before` the given time, and otherwise gets one second.
        """
        sent = SendResult()
        order, due = np.arange(len(bound)), np.zeros(len(bound))
        lock = self._budget_lock
        if self._pacer:
            if len(bound) >= _WIDE_ROWS and partitions[0] == partitions[-1]:
                lock = self._wide_budget_lock
            due = self._pacer.schedule(partitions, units, time.monotonic())
            if (wait := due.max() - time.monotonic()) > 0:
                order = np.argsort(due, kind="stable")
                bound, expiries, units, partitions = bound[order], expiries[order], units[order], partitions[order]
                sent.held = int(order[-1]) if self._pacer.has_held_long(int(partitions[-1]), wait) else None
            due = np.sort(due)
        spent = offsets(units)
        requests = []
        at = 0
        while at < len(bound):
            if (wait := due[at] - time.monotonic()) > 0:
                with self.worker.waiting("one partition's limit of 1,000 write units a second"):
                    await asyncio.sleep(wait)
            async with lock:
                affordable = np.searchsorted(spent, spent[at] + self._grant, "right") - 1
                end = max(int(min(affordable, np.searchsorted(due, time.monotonic() + _EARLY_SECONDS))), at + 1)
                await self._wait_for_budget(int(spent[end] - spent[at]))
            if clock.now() - read_at > _STALE_SECONDS:
                self.worker.release_write_units(int(spent[end] - spent[at]))
                break
            span = slice(at, end)
            batch_by = partitions[span] if batched else None
            request = self._execute(
                bound[span], expiries[span], units[span], order[span], batch_by, expired_before, sent
            )
            requests.append(asyncio.create_task(request))
            at = end
        with self.worker.waiting("target replies"):
            await asyncio.gather(*requests)
        if at < len(bound):
            raise StaleReadError
        return sent

    async def _wait_for_budget(self, units: int) -> None:
        since_last_report = self.accepted - self._reported, self._throttled
        self._reported, self._throttled = self.accepted, 0
        self._grant = await self.worker.acquire_write_units(self._name, units, *since_last_report)

    async def _execute(
        self,
        bound: BoundStatements,
        expiries: Ints,
        units: Ints,
        places: Ints,
        batch_by: Hashes | None,
        expired_before: float,
        sent: SendResult,
    ) -> None:
        taken = int(units.sum())
        try:
            now = clock.now()
            if expiries.min() < NEVER:
                ttls = np.minimum(expiries - int(now), limits.MAX_TTL_SECONDS)
                ttls = np.where(expiries < expired_before, ttls, np.maximum(ttls, 1))
                bound = replace(bound, ttls=np.where(expiries == NEVER, 0, ttls))
                if not (alive := ttls > 0).all():  # a TTL of 0 would mean forever
                    sent.expired += places[~alive].tolist()
                    bound, units, places = bound[alive], units[alive], places[alive]
                    batch_by = None if batch_by is None else batch_by[alive]
            errors = await self._pool.execute(bound, partitions=batch_by) if len(bound) else {}
        finally:
            self.worker.release_write_units(taken)
        if clock.now() - now > _LATE_SECONDS:
            sent.late += places[bound.ttls > 0].tolist()
        spent = int(units.sum())
        for index, error in errors.items():
            assert isinstance(error, RequestError)
            sent.errors[int(places[index])] = error
            spent -= int(units[index])
            if error.code in THROTTLES:
                sent.counts[Count.THROTTLES] += 1
                self._throttled += 1
        self.accepted += len(bound) - len(errors)
        sent.counts[Count.WRITE_UNITS] += spent
