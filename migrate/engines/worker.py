"""The main loop of a worker process, on this machine or another: take units, run their jobs, and save the receipts.

The process ends as soon as its connection to the coordinator does, so a worker cannot outlive its run.
"""

import asyncio
import math
import os
from collections import defaultdict
from collections.abc import Awaitable
from contextlib import aclosing
from itertools import count

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.config.secrets import remember_secrets
from migrate.engines import protocol
from migrate.engines.api import PAGE_ROW_LIMIT, Job, Runner, Worker
from migrate.engines.checkpoints import PendingCheckpoint
from migrate.engines.protocol import WorkerConfig
from migrate.engines.remote.credentials import use_aws_credentials
from migrate.engines.rpc import RpcConnection, picklable, unpickle
from migrate.shielding import shielded
from migrate.state.counts import Count
from migrate.state.s3 import S3Access
from migrate.state.shared_storage import SharedStorage
from migrate.state.units import Receipt, Task, WorkUnit

_CONCURRENT_UNITS = 8  # units are interleaved, so that one wide partition or slow page does not set the pace
_HEARTBEAT_SECONDS = 0.5
_DRAIN_SECONDS = 10  # how long the pages in flight may take once the pass is stopping
_RENEWALS_PER_LEASE = 10


async def serve(coordinator: RpcConnection, clock: Clock = SYSTEM_CLOCK) -> None:
    """Run each pass that the coordinator asks for, until the connection closes."""
    loop = asyncio.get_running_loop()

    def get_access() -> S3Access:  # The storage is used only from other threads.
        return asyncio.run_coroutine_threadsafe(coordinator.call(protocol.GET_S3_ACCESS), loop).result()

    storage = SharedStorage(get_access)

    async def run_pass(config: WorkerConfig) -> None:
        remember_secrets(*config.secrets)  # A worker has not read the playbook.
        if not config.lease_seconds:
            await _WorkerPass(coordinator, config, storage).run()
            return
        await _renew_lease(coordinator, config.lease_seconds, clock)
        renewing = asyncio.create_task(_keep_lease(coordinator, config.lease_seconds, clock))
        try:
            await _WorkerPass(coordinator, config, storage).run()
        finally:
            renewing.cancel()
            coordinator.expires_at = math.inf

    coordinator.handle(protocol.RUN_PASS, run_pass)
    coordinator.handle(protocol.MERGE_SHARED_FILES, lambda names: asyncio.to_thread(storage.merge, names))
    await coordinator.serve()


async def exit_after(serving: Awaitable[None]) -> None:
    """End the process the moment that `serving` ends, with no clean-up during which a write could still be sent."""
    asyncio.get_running_loop().set_exception_handler(lambda *_: None)  # every error that matters has been sent on
    try:
        await serving
    finally:
        os._exit(0)


async def _keep_lease(coordinator: RpcConnection, seconds: float, clock: Clock) -> None:
    """Renew the lease again and again, and close the connection if it runs out.

    A network can fail without closing anything. The coordinator gives our units to other workers once the lease has
    ended, so by then we must have stopped writing.
    """
    try:
        while True:
            async with asyncio.timeout(coordinator.expires_at - clock.monotonic()):
                await clock.async_sleep(seconds / _RENEWALS_PER_LEASE)
                await _renew_lease(coordinator, seconds, clock)
    except Exception:
        coordinator.close()


async def _renew_lease(coordinator: RpcConnection, seconds: float, clock: Clock) -> None:
    """The lease counts from when we asked, so it never ends later here than it does for the coordinator."""
    asked_at = clock.monotonic()
    use_aws_credentials(await coordinator.call(protocol.RENEW_LEASE))
    coordinator.expires_at = asked_at + seconds


class _WorkerPass:
    """One worker's part in one pass."""

    def __init__(self, coordinator: RpcConnection, config: WorkerConfig, storage: SharedStorage) -> None:
        self._coordinator = coordinator
        self._storage = storage
        self._config = config
        self._worker = Worker(coordinator, config)
        self._jobs: dict[Task, Job] = {}
        self._runners: dict[Task, Runner] = {}
        self._unsaved = PendingCheckpoint(config.unresumable)
        self._last_checkpoint: asyncio.Task[None] | None = None
        self._unreported: dict[int, Receipt] = defaultdict(Receipt)
        self._stopping = False
        self._abandoned: set[Task] = set()

    async def run(self) -> None:
        """Work until the units run out or the coordinator says to stop, and then save what is finished."""
        loops = [asyncio.create_task(self._take_units()) for _ in range(_CONCURRENT_UNITS)]
        try:
            await self._report_until_done(loops)
        finally:
            for loop in loops:
                loop.cancel()
            self._worker.close()
        await self._checkpoint()

    async def _report_until_done(self, loops: list[asyncio.Task[None]]) -> None:
        """Send heartbeats, and checkpoints at growing intervals, which are counted in heartbeats.

        The first checkpoints come quickly, so that even a run that keeps being killed gets somewhere.
        """
        interval, checkpoint_due, heartbeats_to_drain = 1.0, 1.0, _DRAIN_SECONDS / _HEARTBEAT_SECONDS
        for heartbeat in count(1):
            done, pending = await asyncio.wait(loops, timeout=_HEARTBEAT_SECONDS, return_when=asyncio.FIRST_EXCEPTION)
            for loop in done:
                loop.result()
            receipts, self._unreported = dict(self._unreported), defaultdict(Receipt)
            reply = await self._coordinator.call(protocol.HEARTBEAT, receipts, self._worker.reasons_to_wait)
            self._stopping, self._abandoned = reply
            heartbeats_to_drain -= self._stopping
            if not pending or heartbeats_to_drain < 0:
                return
            if heartbeat >= checkpoint_due:
                await self._checkpoint()
                interval = min(max(interval + 1, interval * 1.1), self._config.checkpoint_seconds / _HEARTBEAT_SECONDS)
                checkpoint_due = heartbeat + interval

    async def _take_units(self) -> None:
        while taken := await self._coordinator.call(protocol.NEXT_UNIT):
            unit = taken.unit
            if unit.task not in self._jobs:  # a job that cannot be loaded ends the pass, and not only this unit
                self._jobs[unit.task] = unpickle(taken.pickled_job)
            try:
                await self._run_unit(unit)
            except Exception as error:
                await self._coordinator.call(protocol.END_UNIT, unit.id, picklable(error))
            else:
                await self._coordinator.call(protocol.END_UNIT, unit.id, None)

    async def _run_unit(self, unit: WorkUnit) -> None:
        if unit.task not in self._runners:
            self._runners[unit.task] = self._jobs[unit.task].start(self._worker)
        async with aclosing(self._runners[unit.task].run(unit)) as receipts:
            done = False  # once it is, there is no next page to reserve money for
            while (done or await self._begin_page(unit)) and (receipt := await anext(receipts, None)):
                done = receipt.done
                self._end_page(unit, receipt)
                for each, its_receipt in zip((unit, *unit.lookups), (receipt, *receipt.lookups), strict=True):
                    self._unsaved.add(each, its_receipt)
                    self._unreported[each.id].add(its_receipt)
                if self._unsaved.bytes > self._config.checkpoint_bytes:
                    await self._checkpoint()
                if self._stopping or unit.task in self._abandoned:
                    return

    async def _begin_page(self, unit: WorkUnit) -> bool:
        """Return whether `max_cost` allows another page."""
        if self._config.cost_limited:
            with self._worker.waiting("max_cost"):
                PAGE_ROW_LIMIT.set(await self._coordinator.call(protocol.BEGIN_PAGE, unit.id))
        return PAGE_ROW_LIMIT.get() > 0

    def _end_page(self, unit: WorkUnit, receipt: Receipt) -> None:
        if self._config.cost_limited:
            counts = sum((each.counts for each in receipt.lookups), receipt.counts.copy())
            counts[Count.READ] = receipt.counts[Count.READ]  # the lookups add to the cost, but read the same rows
            self._coordinator.notify(protocol.END_PAGE, unit.id, counts)

    async def _checkpoint(self) -> None:
        checkpoint, self._unsaved = self._unsaved, PendingCheckpoint(self._config.unresumable)
        self._last_checkpoint = asyncio.create_task(self._save(checkpoint, self._last_checkpoint))
        await shielded(self._last_checkpoint)

    async def _save(self, checkpoint: PendingCheckpoint, previous: asyncio.Task[None] | None) -> None:
        """Wait for the previous checkpoint, and fail if that did. Otherwise a later cursor would cover a gap."""
        if previous:
            await previous
        if checkpoint.receipts:
            files = await asyncio.to_thread(checkpoint.make_files, self._storage, self._config.shared_folder)
            await self._coordinator.call(protocol.CHECKPOINT, dict(checkpoint.receipts), files)
