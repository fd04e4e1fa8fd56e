"""A pool of connections to one cluster, over which rows are read and written.

Requests go to the nodes in turn. A connection that fails is reopened in the background. Amazon Keyspaces limits the
requests on each connection, so there the pool opens as many connections as the rate needs.
"""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.cluster.info import ClusterInfo
from migrate.cluster.retry import PrepareError, RetryPolicy, ThrottledReadError
from migrate.cql.cells import offsets, sum_groups
from migrate.cql.kernels import Hashes, Ints
from migrate.errors import MigrateError
from migrate.keyspaces import limits
from migrate.wire.connection import BURST_REQUESTS, CONNECT_SECONDS, Connection
from migrate.wire.frames import Frame, Opcode
from migrate.wire.handshake import Authenticator
from migrate.wire.messages import ErrorCode, ReadRequest, RequestError, Rows, parse_error
from migrate.wire.splice import BoundStatements, splice

# We use a third of what Keyspaces allows on one connection, which leaves room for bursts.
_REQUESTS_PER_SECOND = limits.CONNECTION_REQUESTS / 3
_MAX_AHEAD_SECONDS = 1  # a connection may run this far ahead of that rate, so that writes go on while more are opened
_MAX_CONNECTIONS = 128
_RECONNECT_SECONDS = 0.5
_LOGIN_SECONDS = 2  # new connections share one look-up of the credentials for this long, since a look-up is slow
_BATCH_BYTES, _LARGE_BYTES = 3_800, 1_200  # together these stay under the 5 KB at which Cassandra warns of a batch
_CELL_BYTES = 20  # Cassandra counts this much for each value, and for each element of a collection, beside its data
# From this release on, the limits on batches do not apply to a batch for a single partition (CASSANDRA-10876).
_SINGLE_PARTITION_BATCH_RELEASE = (3, 6)
_SINGLE_PARTITION_FACTOR = 10  # we make such a batch this many times as large

Replies = dict[int, Frame | RequestError]


@dataclass
class _Slot:
    """A place in the pool for one connection to one node."""

    address: tuple[str, int]
    connection: Connection | None = None
    opening: asyncio.Task[None] | None = None
    free_at: float = 0  # when it may take more requests or, while it is down, be reopened


class ConnectionPool:
    def __init__(self, cluster_info: ClusterInfo, retry_seconds: float, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self.cluster_info = cluster_info
        self.retry_seconds = retry_seconds
        self.answered_at: dict[str, float] = {}  # by node: the monotonic time at which it last answered a read
        self.throttled_reads: Counter[str] = Counter()  # by statement; whoever paces those reads takes them out
        self._ssl = cluster_info.login.ssl_context()
        self._slots = deque(_Slot(address) for address in cluster_info.nodes)
        self._last_error = RequestError(ErrorCode.CONNECTION_LOST, "no node answers")
        self._authenticator: Authenticator | None = None
        self._renew_at = 0.0

    def close(self) -> None:
        for slot in self._slots:
            if slot.opening:
                slot.opening.cancel()
            if slot.connection:
                slot.connection.close()

    async def connection(self) -> Connection:
        """Return one open connection, for requests that must all go through the same coordinator node."""
        return await self._next_connection(1)

    async def connect(self, seconds: float) -> None:
        """Connect to every node. Once the first has answered, wait up to this long for the others."""
        with suppress(RequestError):
            await self._next_connection(1)
        if opening := [slot.opening for slot in self._slots if slot.opening]:
            await asyncio.wait(opening, timeout=seconds)

    def open_connections(self) -> dict[str, Connection]:
        """Return one connection for each node that is connected, by its address."""
        connections = (slot.connection for slot in self._slots)
        return {each.name: each for each in connections if each and not each.failure}

    async def prepare(self, cql: str) -> None:
        await (await self._next_connection(1)).prepare(cql)

    async def read(self, cql: str, read: ReadRequest) -> Rows:
        """Read one page, without retrying."""
        connection = await self._next_connection(1)
        try:
            rows = await connection.read(cql, read)
        except RequestError as error:
            raise self._classified(error, cql) from None
        self.answered_at[connection.name] = self._clock.monotonic()
        return rows

    async def pages(self, cql: str, read: ReadRequest, what: str) -> AsyncIterator[Rows]:
        """Yield every page, with retries. `what` completes "Cannot ..." in the error that ends the retries."""
        retries = RetryPolicy(what, self.retry_seconds, self._clock)
        while True:
            try:
                rows = await self.read(cql, read)
            except RequestError as error:
                await retries.wait(error)
                continue
            yield rows
            if rows.paging_state is None:
                return
            retries.progressed()
            read = replace(read, paging_state=rows.paging_state)

    async def execute(
        self, bound: BoundStatements, *, partitions: Hashes | None = None, keep_results: bool = False
    ) -> Replies:
        """Send each execution once, without retrying, and return the errors by position.

        With `keep_results`, the results of the others are returned too. If the hashes of their `partitions` are given,
        the executions are grouped into unlogged batches where the cluster gains from that.
        """
        cuts = np.arange(len(bound) + 1)
        if partitions is not None:
            if self.cluster_info.release < _SINGLE_PARTITION_BATCH_RELEASE:
                partitions = np.arange(len(bound), dtype=np.uint64)
            cuts = _batch_cuts(bound, partitions, self.cluster_info.capabilities.writes_per_request)
        bursts = [cuts[first : first + BURST_REQUESTS + 1] for first in range(0, len(cuts) - 1, BURST_REQUESTS)]
        if len(bursts) == 1:
            return await self._burst(bound.compact(), cuts, keep_results)
        replies = await asyncio.gather(
            *(self._burst(bound[each[0] : each[-1]].compact(), each - each[0], keep_results) for each in bursts)
        )
        return {
            int(each[0]) + position: reply
            for each, burst in zip(bursts, replies, strict=True)
            for position, reply in burst.items()
        }

    async def _burst(self, bound: BoundStatements, cuts: Ints, keep_results: bool) -> Replies:
        try:
            connection = await self._next_connection(len(cuts) - 1)
        except RequestError as error:
            return dict.fromkeys(range(len(bound)), error)
        ids = []
        for index, statement in enumerate(bound.statements):
            try:
                ids.append((await connection.prepare(statement.cql)).id)
            except RequestError as error:
                failed = (bound.which == index) | (connection.failure is not None)
                rest = np.flatnonzero(~failed)
                others = await self.execute(bound[rest], keep_results=keep_results) if len(rest) else {}
                failure = error if statement.has_literals else PrepareError(error.code, error.message)
                return dict.fromkeys(np.flatnonzero(failed).tolist(), failure) | {
                    int(rest[at]): reply for at, reply in others.items()
                }
        frames = await connection.burst(
            lambda stream: splice(bound, ids, cuts, connection.version, stream).data,
            len(cuts) - 1,
            keep_results=keep_results,
        )
        if keep_results:
            self.answered_at[connection.name] = self._clock.monotonic()
        replies: Replies = {}
        for request, frame in frames.items():
            reply = frame if frame.opcode == Opcode.RESULT else parse_error(frame)
            if isinstance(reply, RequestError) and reply.code == ErrorCode.UNPREPARED:
                connection.forget_prepared()
            if keep_results and isinstance(reply, RequestError):
                reply = self._classified(reply, bound.statements[bound.which[cuts[request]]].cql)
            for row in range(cuts[request], cuts[request + 1]):
                replies[row] = reply
        return replies

    def _classified(self, error: RequestError, cql: str) -> RequestError:
        """Return the error of a read. On Keyspaces a timeout is a throttle, and is counted as one."""
        if error.code != ErrorCode.READ_TIMEOUT or not self.cluster_info.capabilities.limited:
            return error
        self.throttled_reads[cql] += 1
        return ThrottledReadError(ErrorCode.OVERLOADED, "Keyspaces throttled the read")

    async def _next_connection(self, requests: int) -> Connection:
        """Return the next open connection that has room for this many requests.

        Connections are opened in the background, so a node that is down holds nothing up.
        """
        deadline = self._clock.monotonic() + CONNECT_SECONDS
        while True:
            now = self._clock.monotonic()
            busy = []
            for _ in range(len(self._slots)):
                self._slots.rotate()
                slot = self._slots[0]
                if slot.connection and not slot.connection.failure:
                    if slot.free_at <= now:
                        return self._reserve(slot, requests, now)
                    busy.append(slot)
                elif not slot.opening and (slot.connection or slot.free_at <= now):
                    slot.opening = asyncio.create_task(self._open(slot))
            opening = sum(slot.opening is not None for slot in self._slots)
            if not busy and (not opening or now > deadline):
                raise self._last_error.with_traceback(None)
            if busy and opening < 4 and len(self._slots) < _MAX_CONNECTIONS:
                self._slots.append(
                    slot := _Slot(self.cluster_info.nodes[len(self._slots) % len(self.cluster_info.nodes)])
                )
                slot.opening = asyncio.create_task(self._open(slot))
            if busy and (slot := min(busy, key=lambda slot: slot.free_at)).free_at <= now + _MAX_AHEAD_SECONDS:
                return self._reserve(slot, requests, now)
            await self._clock.async_sleep(0.005)

    def _reserve(self, slot: _Slot, requests: int, now: float) -> Connection:
        assert slot.connection
        if self.cluster_info.capabilities.limited:
            slot.free_at = max(slot.free_at, now - 0.1) + requests / _REQUESTS_PER_SECOND
        return slot.connection

    async def _open(self, slot: _Slot) -> None:
        login = self.cluster_info.login
        slot.connection = None
        try:
            if self._clock.monotonic() >= self._renew_at:
                self._authenticator, self._renew_at = login.authenticator(), self._clock.monotonic() + _LOGIN_SECONDS
            hostname = login.server_hostname(slot.address[0])
            slot.connection = await Connection.open(
                slot.address, self.cluster_info.protocol, self._ssl, hostname, self._authenticator
            )
        except RequestError as error:
            self._last_error = error
        except MigrateError as error:  # the credentials could not be renewed
            self._last_error = RequestError(ErrorCode.BAD_CREDENTIALS, str(error))
        finally:
            slot.opening = None
            slot.free_at = 0 if slot.connection else self._clock.monotonic() + _RECONNECT_SECONDS


def _batch_cuts(bound: BoundStatements, partitions: Hashes, most: int) -> Ints:
    """Return the positions at which to cut the writes into batches.

    A batch holds at most `most` writes, and at most _BATCH_BYTES plus the write that straddles its start. That write
    has to be small. So a large write shares a batch only with its own partition, and so do the writes of a partition
    that fills a batch. Such batches for a single partition may be larger.
    """
    share = _BATCH_BYTES // most
    weights = np.maximum(bound.cells.row_sizes() + _CELL_BYTES * bound.cells.starts.shape[1], share)
    runs = np.flatnonzero(np.diff(partitions, prepend=~partitions[:1], append=~partitions[-1:]))
    counts = np.diff(runs)
    apart = sum_groups(weights, counts) > _BATCH_BYTES
    apart |= sum_groups((weights > _LARGE_BYTES).astype(np.int64), counts) > 0
    weights[np.repeat(apart, counts)] //= _SINGLE_PARTITION_FACTOR
    cuts = np.diff((offsets(weights)[1:] - 1) // (share * most), prepend=-1, append=-1) != 0
    cuts[runs[:-1][apart]] = cuts[runs[1:][apart]] = True
    return np.flatnonzero(cuts)
