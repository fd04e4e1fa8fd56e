"""The two loops that work through one queue: one writes the changed rows, and the other checks them."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

from migrate import clock
from migrate.errors import MigrateError
from migrate.feeds.api import Slice
from migrate.follow.applier import Applier
from migrate.follow.queue import ChangeQueue, Item
from migrate.follow.readiness import Speed
from migrate.follow.tables import FollowedTable
from migrate.load.write.sender import StaleReadError
from migrate.state.counts import Count
from migrate.state.units import Receipt
from migrate.wire.messages import PageTooLargeError

# A key is written at most once in a round, which is what makes a hot key cheap.
_ROUND_SECONDS = 0.25
_CHECK_SECONDS = 0.1
_KEYS_PER_CHECK = 10_000
_CHUNKS_AT_ONCE, _SLICES_AT_ONCE = 4, 16
_RETRY_SECONDS = 5

T = TypeVar("T")


@dataclass
class QueueLoops:
    """`on_receipt` is given the counts and outputs of each call of the applier, even one that has failed."""

    table: FollowedTable
    queue: ChangeQueue
    applier: Applier
    on_receipt: Callable[[FollowedTable, Receipt], None]
    settled_at: float  # until when increments of a counter, whose outcome is unknown, could still arrive

    def __post_init__(self) -> None:
        self.write_speed, self.check_speed = Speed(), Speed()
        self.is_writing = False

    @property
    def drain_seconds(self) -> float:
        writes = self.queue.writes + self.table.on_disk
        work = self.write_speed.seconds_for(writes) + self.check_speed.seconds_for(writes + self.queue.checks)
        return work + (max(self.settled_at - clock.now(), 0) if writes else 0)

    async def write_forever(self) -> None:
        queue, has_counters = self.queue, self.table.pair.plan.target.has_counters
        while await queue.has_writes.wait():
            await asyncio.sleep(self.settled_at - clock.now())
            began = time.monotonic()
            if not self.table.idle_because:
                self.is_writing = True
                done = await self._attempt("write", self._write_round())
                self.is_writing = False
                queue.end_writes(done=done)
                if not done:
                    self.settled_at = clock.now() + has_counters * self.table.pair.plan.settle_seconds
                    await asyncio.sleep(_RETRY_SECONDS)
            await asyncio.sleep(began + _ROUND_SECONDS - time.monotonic())

    async def check_forever(self) -> None:
        while await self.queue.has_checks.wait():
            began = time.monotonic()
            if not self.table.idle_because and (items := self.queue.begin_checks(_KEYS_PER_CHECK)):
                done = await self._attempt("check", self._check_round(items))
                self.queue.end_checks(done=done)
                await asyncio.sleep(0 if done else _RETRY_SECONDS)
            await asyncio.sleep(began + _CHECK_SECONDS - time.monotonic())

    async def _write_round(self) -> None:
        """The keys in a slice are written in the same round. A slice that arrives meanwhile is left for the next."""
        began, causes = time.monotonic(), self.queue.take_writes()
        keys, slices = _by_kind(causes)
        if slices:
            await self._expand(slices)
            causes = self.queue.take_writes(but_slices=True)
            keys, _ = _by_kind(causes)
        has_causes = any(causes.values())

        async def write(keys: list[bytes], receipt: Receipt) -> None:
            await self.applier.write(
                {key: causes[key] for key in keys} if has_causes else dict.fromkeys(keys, 0), receipt
            )

        await self._in_chunks(keys, write)
        self.write_speed.add(len(causes), time.monotonic() - began)

    async def _check_round(self, items: list[Item]) -> None:
        began = time.monotonic()
        keys, slices = _by_kind(items)
        await self._in_chunks(keys, self.applier.check)
        await self._expand(slices)
        self.check_speed.add(len(items), time.monotonic() - began)

    async def _in_chunks(self, keys: list[bytes], handle: Callable[[list[bytes], Receipt], Awaitable[None]]) -> None:
        async def work() -> None:
            while keys:
                some = keys[: self.applier.keys_at_once]
                del keys[: len(some)]
                try:
                    await self._with_receipt(handle, some, len(some))
                except (PageTooLargeError, StaleReadError):
                    keys.extend(some)

        await _all_to_their_end([work() for _ in range(_CHUNKS_AT_ONCE)])

    async def _expand(self, slices: list[Slice]) -> None:
        async def work() -> None:
            while slices:
                await self._with_receipt(self.applier.expand, slices.pop(), 1)

        await _all_to_their_end([work() for _ in range(min(len(slices), _SLICES_AT_ONCE))])

    async def _with_receipt(self, call: Callable[[T, Receipt], Awaitable[None]], work: T, reads: int) -> None:
        receipt = Receipt()
        receipt.counts[Count.READ] = reads
        try:
            await call(work, receipt)
        finally:
            self.on_receipt(self.table, receipt)

    async def _attempt(self, stage: str, work: Awaitable[None]) -> bool:
        """An outage or a refusal holds up only this table, and for as long as it lasts."""
        try:
            await work
        except MigrateError as error:
            self.table.errors[id(self), stage] = str(error)
            return False
        with suppress(KeyError):
            del self.table.errors[id(self), stage]
        return True


def _by_kind(items: Collection[Item]) -> tuple[list[bytes], list[Slice]]:
    keys = [item for item in items if isinstance(item, bytes)]
    return keys, [item for item in items if isinstance(item, Slice)] if len(keys) < len(items) else []


async def _all_to_their_end(calls: Sequence[Awaitable[None]]) -> None:
    """Raise the first error only once every call has ended, so that no write is still under way."""
    for outcome in await asyncio.gather(*calls, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome
