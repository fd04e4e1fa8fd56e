"""Keeps the workers busy during one pass, and deals with those that are lost.

A lost local worker ends the pass. A lost remote worker may only be cut off from us and still be writing, so its units
go to other workers only once its lease has run out.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.cluster.info import ClusterInfo
from migrate.config.endpoint import Endpoint
from migrate.engines import protocol
from migrate.engines.api import Job
from migrate.engines.coordinator.coordinator import Coordinator
from migrate.engines.coordinator.worker_connection import WorkerConnection
from migrate.engines.protocol import WorkerConfig
from migrate.engines.remote.credentials import clusters_in, endpoints_in
from migrate.engines.rpc import PeerLostError, RpcConnection
from migrate.errors import IncompleteError, MigrateError

if TYPE_CHECKING:  # a local run does not pay for loading it
    from migrate.engines.remote.workers import RemoteWorkers

_LEASE_SECONDS = 15
_GRACE_SECONDS = 1  # added to a lease, for clocks that run at different speeds and for a process to end
# For how long a local worker may be silent: before that is shown, once the pass is stopping, and at all.
_SILENCE_SHOWN, _SILENCE_WHEN_STOPPING, _MOST_SILENCE = 5, 10, 300
# Many remote workers share one coordinator, so each saves checkpoints less often than a local worker does.
_CHECKPOINTS_PER_SECOND = 4  # over all workers
_CHECKPOINT_BYTES = 16 * 2**20


class WorkerSupervisor:
    def __init__(
        self, coordinator: Coordinator, jobs: Sequence[Job], config: WorkerConfig, clock: Clock = SYSTEM_CLOCK
    ) -> None:
        self._coordinator = coordinator
        self._jobs = jobs
        self._config = config
        self._clock = clock
        self._working: dict[RpcConnection, asyncio.Task[None]] = {}
        self._lost: set[RpcConnection] = set()
        self._silences: dict[RpcConnection, tuple[float, float]] = {}  # of local workers: when last heard, and since
        self._watching: asyncio.Task[None] | None = None
        self._waiting_for_spark = False
        self._had_workers_at = clock.monotonic()

    @property
    def finished(self) -> bool:
        return not self._working and (self._coordinator.queue.is_empty or self._coordinator.outcome.stopping)

    @property
    def held_by(self) -> str | None:
        """What the pass is waiting for, if that has to do with workers, in the words of the progress line."""
        if self._lost & self._working.keys():
            return "a lost worker's lease"
        if any(seconds >= _SILENCE_SHOWN for _, seconds in self._silences.values()):
            return "a worker that does not answer"
        return "Spark starting workers" if self._waiting_for_spark else None

    def start_local(self, connections: Iterable[RpcConnection]) -> None:
        for rpc in self._idle(connections, remote=False):
            self._silences[rpc] = rpc.last_heard_at, 0
            self._working[rpc] = asyncio.create_task(self._run(rpc, WorkerConnection(self._coordinator), self._config))

    async def update_remote(self, workers: RemoteWorkers) -> None:
        """Put idle remote workers to work and disconnect silent ones. It is called throughout the pass."""
        coordinator, needed = self._coordinator, self._coordinator.has_work(remote=True)
        self._waiting_for_spark = needed and not workers.connections
        if not self._waiting_for_spark:
            self._had_workers_at = self._clock.monotonic()
        try:
            if needed or workers.connections:
                await workers.ensure_workers(self._endpoints, self._clock.monotonic() - self._had_workers_at)
        except MigrateError as error:
            coordinator.outcome.end_with(error)
        config = replace(
            self._config,
            checkpoint_seconds=max(self._config.checkpoint_seconds, len(workers.connections) / _CHECKPOINTS_PER_SECOND),
            checkpoint_bytes=_CHECKPOINT_BYTES,
            lease_seconds=_LEASE_SECONDS,
            shared_folder=coordinator.checkpoints.shared_folder,
        )
        for rpc in self._idle(workers.connections, remote=True):
            rpc.last_heard_at = self._clock.monotonic()  # an idle worker sends nothing
            worker = WorkerConnection(coordinator, lambda: workers.credentials.aws)
            self._working[rpc] = asyncio.create_task(self._run(rpc, worker, config))
        for rpc in self._working.keys() & workers.connections.keys():
            if self._clock.monotonic() - rpc.last_heard_at > _LEASE_SECONDS:
                rpc.close()

    async def wait(self, seconds: float) -> None:
        """Wait this long, or until every worker has finished. A worker that has failed ends the pass."""
        if self._working:
            await asyncio.wait(self._working.values(), timeout=seconds)
        else:
            await self._clock.async_sleep(seconds)
        for rpc, task in list(self._working.items()):
            if task.done():
                del self._working[rpc]
                if isinstance(error := task.exception(), Exception):
                    self._coordinator.abort(error)
        self._count_silence(seconds)
        self._watch_latency()

    def close(self) -> None:
        if self._watching:
            self._watching.cancel()

    def _count_silence(self, seconds: float) -> None:
        """Disconnect a frozen local worker, which ends the pass. Waits are counted, since we may be suspended too."""
        outcome, before, self._silences = self._coordinator.outcome, self._silences, {}
        for rpc in before.keys() & self._working.keys():
            heard_at, silence = before[rpc]
            silence = silence + seconds if rpc.last_heard_at == heard_at else 0
            self._silences[rpc] = rpc.last_heard_at, silence
            if silence >= (_SILENCE_WHEN_STOPPING if outcome.stopping else _MOST_SILENCE):
                outcome.end_with(
                    IncompleteError(
                        f"A worker process has not answered for {silence:.0f} s. It may be suspended, or stuck in a "
                        "transform."
                    )
                )
                rpc.close()

    def _watch_latency(self) -> None:
        """Begin to measure the source once there is a limit on its latency, which `pace` can set at any time."""
        limits = self._coordinator.limits
        if self._watching and self._watching.done() and isinstance(error := self._watching.exception(), Exception):
            self._coordinator.outcome.end_with(error)
        if limits.has_latency_limit and not self._watching and self._source:
            self._watching = asyncio.create_task(limits.watch_latency(self._source))

    @cached_property
    def _source(self) -> ClusterInfo | None:
        return next((each for each in clusters_in(self._jobs) if each.role == "source" and each.members), None)

    @cached_property
    def _endpoints(self) -> set[Endpoint]:
        return endpoints_in(self._jobs)

    def _idle(self, connections: Iterable[RpcConnection], *, remote: bool) -> list[RpcConnection]:
        """Return those that are not working, if there is work for them."""
        return [rpc for rpc in connections if rpc not in self._working] if self._coordinator.has_work(remote) else []

    async def _run(self, rpc: RpcConnection, worker: WorkerConnection, config: WorkerConfig) -> None:
        worker.attach(rpc)
        try:
            await rpc.call(protocol.RUN_PASS, config)
        except PeerLostError:
            if not config.lease_seconds:
                raise
            self._lost.add(rpc)
            # The worker counts its lease from a message that we heard, so it has stopped writing by this time.
            lease_end = rpc.last_heard_at + config.lease_seconds + _GRACE_SECONDS
            while worker.unit_ids and self._clock.monotonic() < lease_end and not self._coordinator.outcome.stopping:
                await self._clock.async_sleep(0.1)
            self._coordinator.requeue(worker.unit_ids)
        finally:
            worker.end_all_reads()
