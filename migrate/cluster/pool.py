"""A pool of connections to one cluster, over which rows are read and written.

Requests go to the nodes in turn, passing over any that has fallen silent, and a read prefers the nodes that own its
rows. A connection that fails is reopened in the background. Nodes that join, or that come back at another address, are
found by asking the others. Amazon Keyspaces limits the requests on each connection, so there the pool opens as many
connections as the rate needs.
"""

from __future__ import annotations

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.cluster.info import ClusterInfo
from migrate.cluster.membership import Membership
from migrate.cluster.placement import Owners, Placement
from migrate.cluster.retry import PrepareError, RetryPolicy, ThrottledReadError
from migrate.cluster.ring import Ring
from migrate.cluster.tokens import tokens_of
from migrate.cql.cells import Cells, offsets, sum_groups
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
_ABSENT_SECONDS = 10  # between attempts on an address that has never answered, as a peer's does behind a tunnel
_SILENT_SECONDS, _STALLED_SECONDS = 2, 5  # without a reply, before a node is passed over and before that is reported
_REFRESH_SECONDS, _URGENT_REFRESH_SECONDS = 60, 5  # between looks at the list of nodes; the second while one is down
# The longest that the first read waits: for the other nodes once one has answered, and to learn where the replicas are.
_OTHERS_SECONDS, _FIRST_LOOK_SECONDS = 2, 10
_NO_ANSWER = "no node answers"
_OUTAGE_CAUSES: dict[int, str] = {
    ErrorCode.CONNECTION_LOST: _NO_ANSWER,
    ErrorCode.UNAVAILABLE: "too few replicas are up",
    ErrorCode.BOOTSTRAPPING: "a node is starting",
    ErrorCode.BAD_CREDENTIALS: "the login is refused",
}
_LOGIN_SECONDS = 2  # new connections share one look-up of the credentials for this long, since a look-up is slow
_BATCH_BYTES, _LARGE_BYTES = 3_800, 1_200  # together these stay under the 5 KB at which Cassandra warns of a batch
_CELL_BYTES = 20  # Cassandra counts this much for each value, and for each element of a collection, beside its data
# From this release on, the limits on batches do not apply to a batch for a single partition (CASSANDRA-10876).
_SINGLE_PARTITION_BATCH_RELEASE = (3, 6)
_SINGLE_PARTITION_FACTOR = 10  # we make such a batch this many times as large

Replies = dict[int, Frame | RequestError]


@dataclass(eq=False)
class _Slot:
    """A place in the pool for one connection to one node."""

    address: tuple[str, int]
    connection: Connection | None = None
    opening: asyncio.Task[None] | None = None
    free_at: float = 0  # when it may take more requests or, while it is down, be reopened
    host_id: str | None = None  # of the node that last answered here, if the pool follows the members
    has_answered: bool = True

    @property
    def is_open(self) -> bool:
        return self.connection is not None and not self.connection.failure


class ConnectionPool:
    def __init__(self, cluster_info: ClusterInfo, retry_seconds: float, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self.cluster_info = cluster_info
        self.retry_seconds = retry_seconds
        self.answered_at: dict[str, float] = {}  # by node: the monotonic time at which it last answered a read
        self.throttled_reads: Counter[str] = Counter()  # by statement; whoever paces those reads takes them out
        self._ssl = cluster_info.login.ssl_context()
        self._slots = deque(_Slot(address) for address in cluster_info.nodes)
        self._members = Membership(cluster_info) if cluster_info.follows_members else None
        self._refreshing: asyncio.Task[None] | None = None
        self._refreshed_at = clock.monotonic()
        self._first_look: asyncio.Task[None] | None = None
        if self._members:
            absent = (member.address for member in cluster_info.members if not member.answered)
            self._slots += (
                _Slot(each, free_at=self._refreshed_at + _ABSENT_SECONDS, has_answered=False) for each in absent
            )
        self._outage: str | None = None
        self._last_error = RequestError(ErrorCode.CONNECTION_LOST, _NO_ANSWER)
        self._authenticator: Authenticator | None = None
        self._renew_at = 0.0

    @property
    def outage(self) -> str | None:
        """What is wrong with the cluster at this moment, if anything, in the words of the progress line."""
        stalled = (name for name, each in self.open_connections().items() if each.silent_seconds > _STALLED_SECONDS)
        if name := next(stalled, None):
            return f"no reply from the {self.cluster_info.role} at {name}"
        return self._outage and f"an outage of the {self.cluster_info.role} ({self._outage})"

    def close(self) -> None:
        for task in filter(None, (self._refreshing, self._first_look)):
            task.cancel()
        for slot in self._slots:
            if slot.opening:
                slot.opening.cancel()
            if slot.connection:
                slot.connection.close()

    async def connection(self, owners: Owners | None = None, *, requests: int = 1) -> Connection:
        """Return one open connection, for requests that must all go through the same coordinator node."""
        return await self._next_connection(requests, owners)

    async def placement(self, keyspace: str) -> Placement | None:
        """Return where the keyspace's replicas are, or None if there is no reason or no way to prefer some nodes."""
        if not self._members:
            return None
        self._first_look = self._first_look or asyncio.create_task(self._look())
        if not self._first_look.done():
            await asyncio.wait([self._first_look])
        return self._members.placement(keyspace)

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

    async def read(self, cql: str, read: ReadRequest, owners: Owners | None = None) -> Rows:
        """Read one page, without retrying, through one of the `owners` if any is connected."""
        try:
            connection = await self._next_connection(1, owners)
            rows = await connection.read(cql, read)
        except RequestError as error:
            self._outage = _OUTAGE_CAUSES.get(error.code)
            raise self._classified(error, cql) from None
        self.answered_at[connection.name], self._outage = self._clock.monotonic(), None
        return rows

    async def read_by_key(self, bound: BoundStatements, keyspace: str, partition_keys: Cells) -> Replies:
        """Like `execute` with `keep_results`, but each execution goes to a replica of its row of `partition_keys`."""
        placement = await self.placement(keyspace)
        if placement is None or not len(bound):
            return await self.execute(bound, keep_results=True)
        tokens = tokens_of(partition_keys, Ring.of(self.cluster_info.partitioner))
        # The executions for one node share a burst. The order of the slots keeps turning, which spreads them evenly.
        self._slots.rotate()
        nodes = [slot.host_id for slot in self._responsive() if slot.host_id]
        stretches, stretch_of_row = np.unique(placement.indexes(tokens), return_inverse=True)
        owners = (placement.owners[stretch] for stretch in stretches.tolist())
        chosen = np.array([next((at for at, node in enumerate(nodes) if node in each), -1) for each in owners])
        groups = {at: np.flatnonzero(chosen[stretch_of_row] == at) for at in set(chosen.tolist())}
        replies = await asyncio.gather(
            *(
                self.execute(bound[rows], keep_results=True, owners=frozenset([nodes[at]]) if at >= 0 else None)
                for at, rows in groups.items()
            )
        )
        return _merged(groups.values(), replies)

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
        self,
        bound: BoundStatements,
        *,
        partitions: Hashes | None = None,
        keep_results: bool = False,
        owners: Owners | None = None,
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
            return await self._burst(bound.compact(), cuts, keep_results, owners)
        replies = await asyncio.gather(
            *(self._burst(bound[each[0] : each[-1]].compact(), each - each[0], keep_results, owners) for each in bursts)
        )
        return _merged((np.arange(each[0], each[-1]) for each in bursts), replies)

    async def _burst(self, bound: BoundStatements, cuts: Ints, keep_results: bool, owners: Owners | None) -> Replies:
        try:
            connection = await self._next_connection(len(cuts) - 1, owners)
        except RequestError as error:
            self._outage = _OUTAGE_CAUSES.get(error.code)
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
        self._outage = None
        if len(cuts) - 1 == len(bound) and {frame.opcode for frame in frames.values()} <= {Opcode.RESULT}:
            return replies | frames
        for request, frame in frames.items():
            reply = frame if frame.opcode == Opcode.RESULT else parse_error(frame)
            if isinstance(reply, RequestError):
                self._outage = self._outage or _OUTAGE_CAUSES.get(reply.code)
                if reply.code == ErrorCode.UNPREPARED:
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

    async def _next_connection(self, requests: int, owners: Owners | None = None) -> Connection:
        """Return the next open connection that has room for this many requests.

        Connections are opened in the background, so a node that is down holds nothing up.
        """
        deadline = self._clock.monotonic() + CONNECT_SECONDS
        while True:
            now = self._clock.monotonic()
            self._mend(now)
            responsive = self._responsive()
            busy = [slot for slot in responsive if slot.host_id in owners] if owners else []
            busy = busy or responsive or [slot for slot in self._slots if slot.is_open]
            if free := next((slot for slot in busy if slot.free_at <= now), None):
                self._slots.remove(free)
                self._slots.append(free)
                return self._reserve(free, requests, now)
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

    def _responsive(self) -> list[_Slot]:
        """Return the slots whose connections are open and not silent, starting with the one that has waited longest."""
        slots = (slot for slot in self._slots if slot.is_open)
        if not self.cluster_info.capabilities.visible_nodes:  # there the connections are chosen by their rate alone
            return list(slots)
        return [slot for slot in slots if slot.connection and slot.connection.silent_seconds < _SILENT_SECONDS]

    def _mend(self, now: float) -> None:
        """Begin to reopen the connections that are due for it, and to read the list of nodes if that is due."""
        down = [slot for slot in self._slots if not slot.is_open]
        for slot in down:
            if not slot.opening and (slot.connection or slot.free_at <= now):
                slot.opening = asyncio.create_task(self._open(slot))
        seconds = _URGENT_REFRESH_SECONDS if any(slot.has_answered for slot in down) else _REFRESH_SECONDS
        if self._members and not self._refreshing and now > self._refreshed_at + seconds:
            self._refreshing = asyncio.create_task(self._refresh(self._members))

    async def _look(self) -> None:
        assert self._members
        await self.connect(_OTHERS_SECONDS)
        self._refreshing = self._refreshing or asyncio.create_task(self._refresh(self._members))
        await asyncio.wait([self._refreshing], timeout=_FIRST_LOOK_SECONDS)

    async def _refresh(self, members: Membership) -> None:
        """Add a slot for each node that is listed and not connected, and drop those that nothing is listed for."""
        try:
            if slot := next(iter(self._responsive()), None):
                assert slot.connection
                await members.refresh(slot.connection, slot.address)
        except RequestError:
            return  # what is known stays in use until the next look
        finally:
            self._refreshing, self._refreshed_at = None, self._clock.monotonic()
        connected = {slot.host_id: slot.address for slot in self._slots if slot.is_open}
        wanted = {connected.get(host_id, address) for host_id, address in members.addresses.items()}
        kept = wanted | set(self.cluster_info.login.contact_points)
        self._slots = deque(slot for slot in self._slots if slot.address in kept or slot.is_open or slot.opening)
        self._slots += (_Slot(each, has_answered=False) for each in wanted - {slot.address for slot in self._slots})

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
            address, hostname = login.route(slot.address)
            connection = await Connection.open(
                address,
                self.cluster_info.protocol,
                self._ssl,
                hostname,
                self._authenticator,
                name=f"{slot.address[0]}:{slot.address[1]}",
            )
            if self._members:  # an address can pass to a node of another cluster
                slot.host_id = await self._members.host_id(connection)
            slot.connection, slot.has_answered = connection, True
        except RequestError as error:
            if slot.has_answered:
                self._last_error = error
        except MigrateError as error:  # the credentials could not be renewed
            self._last_error = RequestError(ErrorCode.BAD_CREDENTIALS, str(error))
        finally:
            slot.opening = None
            pause = _RECONNECT_SECONDS if slot.has_answered else _ABSENT_SECONDS
            slot.free_at = 0 if slot.connection else self._clock.monotonic() + pause


def _merged(places: Iterable[Ints], parts: Iterable[Replies]) -> Replies:
    """Join the replies to several parts of a request. `places` has the positions in the whole of each part's rows."""
    replies: Replies = {}
    for rows, part in zip(places, parts, strict=True):
        replies.update(zip(map(rows.tolist().__getitem__, part), part.values(), strict=True))
    return replies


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
