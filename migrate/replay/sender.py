"""Sends the requests of a log at their logged times, without waiting for earlier ones to be answered."""

from __future__ import annotations

import asyncio
import heapq
import time
from collections.abc import AsyncIterator, Callable
from itertools import count

import numpy as np

from migrate.cluster.pool import ConnectionPool
from migrate.cql.kernels import Bools
from migrate.errors import IncompleteError
from migrate.querylog.log import QueryLog
from migrate.replay.comparison import ReadComparer
from migrate.replay.destination import Destination
from migrate.replay.outcomes import Outcomes
from migrate.replay.requests import Request, RequestBuilder
from migrate.wire import frames, messages
from migrate.wire.connection import Connection
from migrate.wire.frames import HEADER, Opcode
from migrate.wire.messages import ErrorCode, RequestError

BLOCK_BYTES = 2**17  # Replies wait while a block is decoded, so a large one would add to their latency.
_BURST_REQUESTS, _BURST_BYTES = 64, 2**20
_MOST_BURSTS, _MOST_BYTES = 256, 2**26  # that wait for their replies
_MOST_REQUESTS = 2_048
_MOST_SORTED = 50_000
_TICK_SECONDS = 0.002  # requests that are due within one go out together
_LONGEST_PAUSE_MS = 600_000  # a longer one is a time when the log was off
_CAN_BE_EMPTY = (0x01, 0x03, 0x0D)  # the protocol's codes of ascii, blob and text


class Replayer:
    def __init__(
        self,
        pool: ConnectionPool,
        destination: Destination,
        outcomes: Outcomes,
        comparer: ReadComparer | None,
        show_values: bool,
    ) -> None:
        self._pool, self._outcomes, self._comparer, self._show_values = pool, outcomes, comparer, show_values
        self._builder = RequestBuilder(destination, outcomes, self._marker_kinds)
        self._bursts: dict[asyncio.Task[None], tuple[int, int]] = {}  # each with its requests and its bytes
        self._requests = self._bytes = 0
        self._has_room = asyncio.Event()

    async def run(self, log: QueryLog, speed: float, progress: Callable[[], None]) -> None:
        burst: list[Request] = []
        outcomes, size = self._outcomes, 0
        began = last_ms = None
        async with asyncio.TaskGroup() as tasks:
            async for request in self._in_order(log):
                if began is None or last_ms is None:
                    began, last_ms = time.monotonic(), request.time_ms
                if (pause := request.time_ms - last_ms) > 0:
                    outcomes.logged_seconds += pause / 1000 if pause < _LONGEST_PAUSE_MS else 0
                    last_ms = request.time_ms
                early = began + outcomes.logged_seconds / speed - time.monotonic()
                if burst and (early > _TICK_SECONDS or len(burst) == _BURST_REQUESTS or size > _BURST_BYTES):
                    await self._start(tasks, burst, size)
                    burst, size, outcomes.seconds = [], 0, time.monotonic() - began
                    early = outcomes.logged_seconds / speed - outcomes.seconds
                    progress()
                if early > _TICK_SECONDS:
                    await asyncio.sleep(early)
                elif -early > outcomes.behind_seconds:
                    outcomes.behind_seconds = -early
                burst.append(request)
                for member in request.members:
                    size += len(member.values or member.text)
            if burst:
                await self._start(tasks, burst, size)
        outcomes.seconds = time.monotonic() - began if began else 0

    async def _in_order(self, log: QueryLog) -> AsyncIterator[Request]:
        waiting: list[tuple[int, int, Request]] = []
        numbers = count()
        for not_before, block in log.blocks():
            while waiting and (waiting[0][0] <= not_before or len(waiting) > _MOST_SORTED):
                yield heapq.heappop(waiting)[2]
            for request in await self._builder.build(block):
                heapq.heappush(waiting, (request.time_ms, next(numbers), request))
            await asyncio.sleep(0)  # so that replies are read even while nothing is sent
        while waiting:
            yield heapq.heappop(waiting)[2]

    async def _start(self, tasks: asyncio.TaskGroup, burst: list[Request], size: int) -> None:
        while len(self._bursts) >= _MOST_BURSTS or self._requests >= _MOST_REQUESTS or self._bytes > _MOST_BYTES:
            self._has_room.clear()
            await self._has_room.wait()
        task = tasks.create_task(self._send(await self._connection(sum(len(each.members) for each in burst)), burst))
        self._bursts[task] = len(burst), size
        self._requests, self._bytes = self._requests + len(burst), self._bytes + size
        task.add_done_callback(self._ended)
        await asyncio.sleep(0)

    def _ended(self, task: asyncio.Task[None]) -> None:
        requests, size = self._bursts.pop(task)
        self._requests, self._bytes = self._requests - requests, self._bytes - size
        self._has_room.set()

    async def _connection(self, requests: int) -> Connection:
        try:
            return await self._pool.connection(requests=requests)
        except RequestError as error:
            raise IncompleteError(f"The replay stopped, because the target no longer answers: {error}.") from None

    async def _send(self, connection: Connection, burst: list[Request], is_repeat: bool = False) -> None:
        """No request is retried, except one that did not run because the node had forgotten its prepared statement."""
        ids, refusals = await _prepared(connection, burst)
        ready = []
        for request in burst:
            if refusals and (error := next(filter(None, (refusals.get(each.text) for each in request.members)), None)):
                self._add_error(request, error)
            else:
                ready.append(request)
        if not ready:
            return

        def encode(first_stream: int) -> bytes:
            parts: list[bytes] = []
            for stream, request in enumerate(ready, first_stream):
                opcode, body = request.encode(ids)
                parts += HEADER.pack(connection.version, 0, stream, opcode, len(body)), body
            sent_at[0] = time.monotonic()
            return b"".join(parts)

        sent_at, arrivals, forgotten, reads = [0.0], [0.0] * len(ready), [], []
        replies = await connection.burst(encode, len(ready), keep_results=bool(self._comparer), arrivals=arrivals)
        for at, request in enumerate(ready):
            reply = replies.get(at)
            if reply is None or reply.opcode == Opcode.RESULT:
                request.outcomes.add_success(arrivals[at] - sent_at[0])
                if reply and self._comparer and self._comparer.wants(request):
                    reads.append(self._comparer.look(request, reply))
            elif (error := messages.parse_error(reply)).code == ErrorCode.UNPREPARED and not is_repeat:
                forgotten.append(request)
            else:
                self._add_error(request, error)
        await asyncio.gather(*reads)
        if forgotten:
            connection.forget_prepared()
            await self._send(connection, forgotten, is_repeat=True)

    def _add_error(self, request: Request, error: RequestError) -> None:
        request.outcomes.add_error(error, None if self._show_values else request.content)

    async def _marker_kinds(self, cql: str) -> Bools | None:
        connection = await self._connection(1)
        reply = await connection.request(Opcode.PREPARE, messages.prepare_body(cql, connection.version))
        if reply.opcode != Opcode.RESULT or connection.version < 4:  # older versions have no unset values
            return None
        return np.isin(messages.parse_marker_types(reply), _CAN_BE_EMPTY)


async def _prepared(connection: Connection, burst: list[Request]) -> tuple[dict[str, bytes], dict[str, RequestError]]:
    ids, refusals = {}, {}
    for text in {member.text for request in burst for member in request.members if member.values}:
        try:
            ids[text] = frames.short_bytes((await connection.prepare(text)).id)
        except RequestError as error:
            refusals[text] = error
    return ids, refusals
