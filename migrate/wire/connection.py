"""One asynchronous connection to a node, with many requests in flight.

Requests go out in bursts. The requests of a burst share one write to the socket, one block of stream ids and one
future, so a request costs little more than reading the header of its reply. A connection that fails, or on which a
reply is overdue, is never used again.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from math import inf
from ssl import SSLContext
from typing import cast

from migrate.shielding import shielded
from migrate.wire import frames, messages, segments
from migrate.wire.frames import Frame, FrameSplitter, MalformedError, Opcode
from migrate.wire.handshake import Authenticator, Handshake
from migrate.wire.messages import ErrorCode, PageTooLargeError, Prepared, ReadRequest, RequestError, Rows

BURST_REQUESTS = 128
_BLOCKS = 2**15 // BURST_REQUESTS
CONNECT_SECONDS = 10
_REPLY_SECONDS = 15  # longer than Cassandra's own timeouts, so that a slow server can report its own error
_OVERDUE = "no reply in time"
_RESULT = int(Opcode.RESULT)


@dataclass(slots=True)
class _Burst:
    waiting: set[int]  # the streams whose replies have not arrived
    keep_results: bool
    done: asyncio.Future[dict[int, Frame]]
    deadline: asyncio.TimerHandle
    most_bytes: float
    arrivals: list[float] | None
    replies: dict[int, Frame] = field(default_factory=dict)


class Connection(asyncio.Protocol):
    """Get one from `open`. `failure` is None for as long as it works, and then says why it does not."""

    def __init__(self, name: str, version: int) -> None:
        self.name = name
        self.version = version
        self.failure: str | None = None
        self._transport: asyncio.Transport
        self._splitter = FrameSplitter(unwanted=self._too_large)
        self._unwrapper: segments.Unwrapper | None = None
        self._bursts: dict[int, _Burst] = {}
        self._free_blocks: asyncio.LifoQueue[int] = asyncio.LifoQueue()
        for block in reversed(range(_BLOCKS)):
            self._free_blocks.put_nowait(block)
        self._prepared: dict[str, asyncio.Task[Prepared]] = {}
        self._most_page_rows = 2**31 - 1  # lowered when the node's guardrail refuses a page
        self._heard_at = 0.0

    @property
    def silent_seconds(self) -> float:
        """For how long requests have been waiting without a byte from the node."""
        return time.monotonic() - self._heard_at if self._bursts else 0.0

    @classmethod
    async def open(
        cls,
        address: tuple[str, int],
        version: int,
        ssl: SSLContext | None = None,
        server_hostname: str | None = None,
        authenticator: Authenticator | None = None,
        name: str | None = None,
    ) -> Connection:
        """`name` tells the node from others, and is needed where several are reached at one address."""
        host, port = address
        connection = cls(name or f"{host}:{port}", version)
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await asyncio.get_running_loop().create_connection(
                    lambda: connection, host, port, ssl=ssl, server_hostname=server_hostname if ssl else None
                )
        except OSError as error:
            reason = str(error) or "no answer"
            raise RequestError(ErrorCode.CONNECTION_LOST, f"cannot reach {connection.name}: {reason}") from error
        try:
            with connection._closing_if_malformed():
                await connection._log_in(authenticator)
        except BaseException:
            connection.close()
            raise
        return connection

    async def _log_in(self, authenticator: Authenticator | None) -> None:
        handshake = Handshake(self.name, authenticator)
        while request := handshake.request:
            handshake.receive(await self.request(request.opcode, request.body))
            if self.version >= 5 and request.opcode is Opcode.STARTUP:  # everything after this reply is in segments
                self._unwrapper = segments.Unwrapper()

    async def request(self, opcode: Opcode, body: bytes, most_bytes: float = inf) -> Frame:
        def encode(stream: int) -> bytes:
            frame = Frame(self.version, 0, stream, opcode, body).encode()
            return segments.wrap(frame) if self._unwrapper else frame

        return (await self.burst(encode, 1, keep_results=True, most_bytes=most_bytes))[0]

    async def burst(
        self,
        encode: Callable[[int], bytes | memoryview],
        count: int,
        *,
        keep_results: bool,
        most_bytes: float = inf,
        arrivals: list[float] | None = None,
    ) -> dict[int, Frame]:
        """Send `count` frames, which `encode` numbers from the stream that it is given.

        Returns replies by position: all of them, or only the errors. A request whose reply never came gets an error
        with the code CONNECTION_LOST. `arrivals` gets the monotonic time of each reply, at its position.
        """
        block = await self._free_blocks.get()
        loop = asyncio.get_running_loop()
        deadline = loop.call_later(_REPLY_SECONDS, self.close, _OVERDUE)
        if not self._bursts:
            self._heard_at = time.monotonic()
        first = block * BURST_REQUESTS
        burst = _Burst(
            set(range(first, first + count)), keep_results, loop.create_future(), deadline, most_bytes, arrivals
        )
        self._bursts[block] = burst
        if self.failure:
            self._fail_bursts()
        else:
            self._transport.write(encode(first))
        return await burst.done

    async def prepare(self, cql: str) -> Prepared:
        """Prepare the statement on this connection, once however many callers ask."""
        if cql not in self._prepared:
            self._prepared[cql] = asyncio.ensure_future(self._prepare(cql))
        task = self._prepared[cql]
        return task.result() if task.done() else await shielded(task)

    async def _prepare(self, cql: str) -> Prepared:
        try:
            reply = await self.request(Opcode.PREPARE, messages.prepare_body(cql, self.version))
            with self._closing_if_malformed():
                return messages.parse_prepared(reply)
        except RequestError:
            self._prepared.pop(cql, None)
            raise

    def forget_prepared(self) -> None:
        self._prepared.clear()

    async def read(self, cql: str, read: ReadRequest) -> Rows:
        """Run a SELECT, preparing it if need be, and return one page, which is smaller if a guardrail demands it."""
        await self.prepare(cql)
        while True:
            if read.page_size > self._most_page_rows:
                read = replace(read, page_size=self._most_page_rows)
            try:
                return await self._read(cql, read)
            except RequestError as error:
                error.overdue = self.failure == _OVERDUE
                if error.code != ErrorCode.INVALID or not await self._lower_page_size(read.page_size):
                    raise

    async def every_page(self, cql: str, read: ReadRequest) -> list[Rows]:
        """Read all the pages of a query, without retrying any."""
        pages = [await self.read(cql, read)]
        while (state := pages[-1].paging_state) is not None:
            pages.append(await self.read(cql, replace(read, paging_state=state)))
        return pages

    async def _lower_page_size(self, refused: int) -> bool:
        """Return whether the node refuses any page of this size and takes a smaller one, which is then the limit."""
        for rows in messages.halved_page_sizes(refused):
            try:
                if rows <= self._most_page_rows:
                    await self._read(messages.PAGE_SIZE_PROBE, ReadRequest(page_size=rows))
                    if rows < refused:
                        self._most_page_rows = min(rows, self._most_page_rows)
                    return rows < refused
            except RequestError as error:
                if error.code != ErrorCode.INVALID:
                    raise
        return False

    async def _read(self, cql: str, read: ReadRequest) -> Rows:
        body = messages.execute_body(await self.prepare(cql), read, self.version)
        try:
            with self._closing_if_malformed():
                rows = messages.parse_rows(await self.request(Opcode.EXECUTE, body, read.most_bytes))
        except RequestError as error:
            if error.code == ErrorCode.UNPREPARED:
                self.forget_prepared()
            raise
        if rows.metadata_changed:
            self._prepared.pop(cql, None)
        return rows

    @contextmanager
    def _closing_if_malformed(self) -> Iterator[None]:
        try:
            yield
        except MalformedError as error:
            self.close(str(error))
            raise RequestError(ErrorCode.CONNECTION_LOST, f"lost {self.name}: {error}") from error

    def close(self, reason: str = "closed") -> None:
        self.failure = self.failure or reason
        self._transport.abort()
        self._fail_bursts()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.failure = self.failure or str(exc or "the server closed the connection")
        self._fail_bursts()

    def data_received(self, data: bytes) -> None:
        self._heard_at = time.monotonic()
        try:
            for fields in self._splitter.feed(self._unwrapper.feed(data) if self._unwrapper else data):
                stream = fields[2]
                burst = self._bursts.get(stream // BURST_REQUESTS)
                if burst is None or stream not in burst.waiting:
                    continue  # it is an event, or the reply to a request that was given up
                burst.waiting.remove(stream)
                if burst.arrivals:
                    burst.arrivals[stream % BURST_REQUESTS] = time.monotonic()
                if burst.keep_results or fields[3] != _RESULT:
                    burst.replies[stream % BURST_REQUESTS] = tuple.__new__(Frame, fields)  # twice as fast
                if not burst.waiting:
                    self._finish(stream // BURST_REQUESTS)
        except MalformedError as error:
            self.close(str(error))

    def _too_large(self, stream: int, length: int) -> bool:
        """Whether a reply that has begun to arrive exceeds its request's limit, in which case the request fails."""
        burst = self._bursts.get(stream // BURST_REQUESTS)
        if burst is None or length <= burst.most_bytes:
            return False
        if not burst.done.done():
            burst.done.set_exception(PageTooLargeError(length))
        self._finish(stream // BURST_REQUESTS)
        return True

    def _finish(self, block: int) -> None:
        burst = self._bursts.pop(block)
        burst.deadline.cancel()
        self._free_blocks.put_nowait(block)
        if not burst.done.done():
            burst.done.set_result(burst.replies)

    def _fail_bursts(self) -> None:
        """Answer every request that is still waiting with a CONNECTION_LOST error."""
        body = frames.integer(ErrorCode.CONNECTION_LOST) + frames.string(f"lost {self.name}: {self.failure}")
        for block, burst in list(self._bursts.items()):
            for stream in burst.waiting:
                burst.replies[stream % BURST_REQUESTS] = Frame(self.version, 0, stream, Opcode.ERROR, body)
            self._finish(block)
