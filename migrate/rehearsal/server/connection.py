"""One client's connection to the rehearsal target, from its login to the reply to each of its requests.

Every client connection is paired with its own connection to the backend, so stream ids pass through unchanged. `Relay`
moves the frames and knows nothing of Amazon Keyspaces. `RehearsalConnection` extends it with the login, and decides
where each request goes. The tests extend `Relay` too, to put faults in front of a source cluster.
"""

from __future__ import annotations

import asyncio
import hashlib
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

from migrate.clock import Clock
from migrate.cluster.channel import RefusedError
from migrate.cluster.login import Login
from migrate.cql import statements as s
from migrate.errors import IncompleteError
from migrate.keyspaces.rules import request_checks
from migrate.rehearsal.faults import UNCONFIGURED, Faults
from migrate.rehearsal.metering.buckets import RateBucket
from migrate.rehearsal.metering.capacity import Charge
from migrate.rehearsal.protocol import replies
from migrate.rehearsal.protocol.backend import BackendExchange, BackendLink, connect
from migrate.rehearsal.protocol.replies import ClientReply, RefusalError, refuse_if
from migrate.rehearsal.protocol.requests import (
    BackendRequest,
    ClientRequest,
    check_startup,
    parse_request,
    without_payload,
)
from migrate.rehearsal.reads.handler import ReadHandler
from migrate.rehearsal.schema import system_tables
from migrate.rehearsal.schema.system_tables import SystemSelect
from migrate.rehearsal.service import ServiceState
from migrate.rehearsal.statements.parsed import ParsedStatement, request_outline
from migrate.rehearsal.statements.refusals import outline
from migrate.rehearsal.statements.values import bound_values
from migrate.rehearsal.timing import WALL_CLOCK
from migrate.rehearsal.writes.queue import WriteQueue
from migrate.wire import frames, messages
from migrate.wire.frames import HEADER, RESPONSE, BodyReader, Frame, FrameSplitter, MalformedError, Opcode
from migrate.wire.messages import ErrorCode, PageTooLargeError, RequestError, ResultKind

MAX_REQUEST_BYTES = 32 * 2**20  # eight times the largest batch, since a blob doubles when it is written as a literal
_MAX_IN_PROGRESS = 128  # the most exchanges, and the most tasks, of one connection
_ERROR, _OPTIONS = int(Opcode.ERROR), int(Opcode.OPTIONS)
_EXECUTE = int(Opcode.EXECUTE)
_STATEMENTS = frozenset(map(int, (Opcode.QUERY, Opcode.EXECUTE, Opcode.BATCH)))
_PEERS_V2 = s.QualifiedName("system", "peers_v2")
_MAX_LOGIN_BYTES = 2**16
_CLIENT_MISTAKES = (ErrorCode.SYNTAX_ERROR, ErrorCode.INVALID, ErrorCode.CONFIG_ERROR)
_ERRORS_WITH_BACKEND_ADDRESSES = (ErrorCode.READ_FAILURE, ErrorCode.WRITE_FAILURE)

_BACKEND_FIX = "Correct it as Cassandra's error says. A query that needs an index needs a lookup table here."
_PROTOCOL_V3 = (
    "A client used protocol v3. Users report that Keyspaces accepts it, but AWS does not document that.",
    "Set the driver's protocol version to 4.",
)


@dataclass
class ProxyState:
    """The settings that all connections of one proxy share, and the set of those that are open."""

    backend: Login
    faults: Faults
    latency_seconds: float = 0
    clock: Clock = WALL_CLOCK
    relays: set[Relay] = field(default_factory=set)

    def drop_connections(self, idle_seconds: float = 0) -> None:
        """Closes, without warning, each connection that has sent nothing for at least `idle_seconds`."""
        for relay in list(self.relays):
            if self.clock.monotonic() - relay.last_request_at >= idle_seconds:
                relay.drop()


class Relay(asyncio.Protocol):
    """Moves frames between a client and the backend, and stops reading from a client that gets too far ahead.

    `reply` and `forward` only queue a frame. `flush` sends all that is queued, in one write to each side.
    """

    versions: tuple[int, ...] = (4,)  # of the protocol, in ascending order. All of them include 4.

    def __init__(self, proxy: ProxyState) -> None:
        self.proxy = proxy
        self.transport: asyncio.Transport
        self.version = 0
        self.last_request_at = self.proxy.clock.monotonic()
        self.closed = False
        self.max_request_bytes = MAX_REQUEST_BYTES
        self._link: BackendLink | None = None
        self._requests = FrameSplitter(MAX_REQUEST_BYTES, self._request_begun)
        self._replies = FrameSplitter(unwanted=self._reply_begun)
        self._to_client: list[bytes] = []
        self._to_backend: list[bytes] = []
        self._exchanges: dict[int, tuple[BackendExchange, BackendRequest]] = {}
        self._waiting: deque[tuple[int, BackendExchange]] = deque()
        self._tasks: set[asyncio.Task[None]] = set()
        self._client_full = self._backend_full = self._paused = False

    # Subclasses implement these

    def started(self, stream: int) -> None:
        """Answers STARTUP, once the backend is connected."""
        raise NotImplementedError

    def serve(self, requests: list[tuple[int, int, bytes]]) -> None:
        """Handles the requests that arrived in one read from the socket. Each is a stream id, an opcode and a body."""
        raise NotImplementedError

    def backend_refused(self, frame: Frame) -> Frame:
        """Receives each error from the backend, and returns the frame that the client should get."""
        return frame

    # The client's side

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.proxy.relays.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        self.proxy.relays.discard(self)
        for exchange, _ in self._exchanges.values():
            exchange.close()
        if self._link:
            self._link.transport.close()

    def data_received(self, data: bytes) -> None:
        if self.closed:
            return
        self.last_request_at = self.proxy.clock.monotonic()
        self.version = self.version or (data[0] if data[0] in self.versions else 4)
        requests, stream = [], 0
        try:
            for version, flags, stream, opcode, body in self._requests.feed(data):
                if version != self.version:  # drivers look for these words, and try again with a lower version
                    raise MalformedError(
                        f"Invalid or unsupported protocol version ({version}); "
                        f"the lowest supported version is {self.versions[0]} and the greatest is {self.versions[-1]}"
                    )
                if stream < 0 or flags & frames.COMPRESSED:
                    raise MalformedError("a request is compressed, or has a negative stream id")
                if opcode == _OPTIONS:
                    self.reply(stream, replies.SUPPORTED)
                elif self._link:
                    requests.append((stream, opcode, without_payload(body) if flags & frames.CUSTOM_PAYLOAD else body))
                elif opcode == Opcode.STARTUP and not self._tasks:
                    check_startup(body)
                    self.spawn(self._start(stream))
                else:
                    raise MalformedError("a connection begins with STARTUP")
            self.serve(requests)
        except MalformedError as error:
            self.close_with(stream, replies.protocol_error(error))
        self.flush()

    def _request_begun(self, stream: int, length: int) -> bool:
        """Is called with a request's header. Returns True if the body is too large, and must not be buffered."""
        if too_large := length > self.max_request_bytes:
            reason = f"a frame of {length:,} bytes is past the limit of {self.max_request_bytes:,}"
            self.close_with(stream, replies.protocol_error(reason))
        return too_large

    def reply(self, stream: int, reply: ClientReply) -> None:
        opcode, body = reply
        self._to_client += HEADER.pack(self.version | RESPONSE, 0, stream, opcode, len(body)), body

    def close_with(self, stream: int, reply: ClientReply) -> None:
        """Sends one last reply, and closes the connection."""
        self.reply(stream, reply)
        self._write_to_client(self.packed(b"".join(self._to_client)))
        self.closed = True
        self.transport.close()

    def drop(self) -> None:
        """Closes the connection abruptly, as a network failure would."""
        self.flush()  # Admitted writes still reach the backend, although their client never learns of it.
        self.closed = True
        self.transport.abort()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Runs a coroutine in the background, and then sends the frames that it queued."""

        async def run() -> None:
            try:
                await work
            except Exception:
                self.drop()  # Otherwise the client would wait forever.
                raise
            finally:
                self._tasks.discard(task)
            self.flush()

        task = asyncio.create_task(run())
        self._tasks.add(task)

    def flush(self) -> None:
        self._start_waiting_exchanges()
        to_backend, to_client, self._to_backend, self._to_client = self._to_backend, self._to_client, [], []
        if to_backend and self._link and not self._link.transport.is_closing():
            self._link.transport.write(self.packed(b"".join(to_backend)))
        if to_client:
            data = self.packed(b"".join(to_client))
            if self.proxy.latency_seconds:
                asyncio.get_running_loop().call_later(self.proxy.latency_seconds, self._write_to_client, data)
            else:
                self._write_to_client(data)
        self._apply_backpressure()

    def packed(self, data: bytes) -> bytes:
        """Wraps frames for the socket. Protocol v4 needs no wrapping, so only a subclass that speaks v5 overrides
        it."""
        return data

    def _write_to_client(self, data: bytes) -> None:
        if not (self.closed or self.transport.is_closing()):
            self.transport.write(data)

    # Backpressure

    def pause_writing(self) -> None:
        self._client_is_full(True)

    def resume_writing(self) -> None:
        self._client_is_full(False)

    def _client_is_full(self, full: bool) -> None:
        self._client_full = full
        if self._link and not self._link.transport.is_closing():
            (self._link.transport.pause_reading if full else self._link.transport.resume_reading)()
        self._apply_backpressure()

    def backend_is_full(self, full: bool) -> None:
        self._backend_full = full
        self._apply_backpressure()

    def _apply_backpressure(self) -> None:
        """Stops reading requests for as long as earlier requests, or their replies, cannot be passed on."""
        busy = bool(self._client_full or self._backend_full or self._waiting) or len(self._tasks) > _MAX_IN_PROGRESS
        if busy != self._paused and not (self.closed or self.transport.is_closing()):
            self._paused = busy
            (self.transport.pause_reading if busy else self.transport.resume_reading)()

    # The backend's side

    async def _start(self, stream: int) -> None:
        try:
            link = await connect(BackendLink, self.proxy.backend, self.version)
        except RequestError as error:
            too_new = error.code == ErrorCode.PROTOCOL_ERROR
            self.close_with(stream, replies.protocol_error(error) if too_new else replies.SERVER_ERROR)
            return
        if self.closed:
            link.close()
            return
        self._link, link.listener = link, self
        self.started(stream)

    def forward(self, stream: int, opcode: int, body: bytes) -> None:
        self._to_backend += HEADER.pack(self.version, 0, stream, opcode, len(body)), body

    def start_exchange(self, stream: int, exchange: BackendExchange) -> None:
        self._waiting.append((stream, exchange))
        self._start_waiting_exchanges()

    def _start_waiting_exchanges(self) -> None:
        while self._waiting and len(self._exchanges) < _MAX_IN_PROGRESS and not self.closed:
            stream, exchange = self._waiting.popleft()
            if stream in self._exchanges:
                self.close_with(stream, replies.protocol_error("a stream was used again before it was answered"))
            else:
                self._advance(stream, exchange, partial(next, exchange))

    def _advance(self, stream: int, exchange: BackendExchange, step: Callable[[], BackendRequest]) -> None:
        """Runs an exchange up to its next request for the backend, or to its end."""
        try:
            backend_request = step()
        except StopIteration as end:
            if end.value:
                self.reply(stream, end.value)
        except MalformedError as error:
            self.close_with(stream, replies.protocol_error(error))
        else:
            self._exchanges[stream] = exchange, backend_request
            self.forward(stream, backend_request.opcode, backend_request.body)

    def backend_sent(self, data: bytes) -> None:
        try:
            for version, flags, stream, opcode, body in self._replies.feed(data):
                if opcode == _ERROR:
                    self._exchanges.pop(stream, None)
                    self._to_client.append(self.backend_refused(Frame(version, flags, stream, opcode, body)).encode())
                elif stream in self._exchanges:
                    exchange, _ = self._exchanges.pop(stream)
                    frame = Frame(version, flags, stream, opcode, body)
                    self._advance(stream, exchange, partial(exchange.send, frame))
                else:
                    self._to_client += HEADER.pack(version, flags, stream, opcode, len(body)), body
        except MalformedError:
            self.drop()
        self.flush()

    def _reply_begun(self, stream: int, length: int) -> bool:
        """Is called with a reply's header. Returns True to discard a result that is larger than its exchange wants.

        The exchange gets PageTooLargeError, so that it can ask again for fewer rows.
        """
        if stream not in self._exchanges or length <= self._exchanges[stream][1].max_bytes:
            return False
        exchange, _ = self._exchanges.pop(stream)
        self._advance(stream, exchange, partial(exchange.throw, PageTooLargeError(length)))
        return True


class _UnpreparedError(Exception):
    """A request names a prepared statement, by the id in `args[0]`, that the target does not know."""


class RehearsalConnection(Relay):
    """Logs a client in, and sends each of its requests to the part of the model that handles it."""

    versions = (3, 4)

    def __init__(self, proxy: ProxyState, service: ServiceState, reads: ReadHandler, writes: WriteQueue) -> None:
        super().__init__(proxy)
        self.service = service
        self.bucket = RateBucket()
        # For each stream: the statement last sent to the backend, and the charges to refund if it fails there.
        self.in_flight: dict[int, tuple[str, Sequence[Charge]]] = {}
        self.max_request_bytes = _MAX_LOGIN_BYTES
        self._catalog, self._checker, self._statements = service.catalog, service.checker, service.statements
        self._login: Generator[bytes, bytes, None] | None = service.logins.exchange()
        self._keyspace: str | None = None
        self._reads, self._writes = reads, writes
        self._lock = asyncio.Lock()

    def started(self, stream: int) -> None:
        assert self._login
        next(self._login)
        if self.version == 3:
            self.service.refused.add_doubtful("STARTUP", *_PROTOCOL_V3)
        self.reply(
            stream, ClientReply(Opcode.AUTHENTICATE, frames.string("org.apache.cassandra.auth.PasswordAuthenticator"))
        )

    def serve(self, requests: list[tuple[int, int, bytes]]) -> None:
        for stream, opcode, body in requests:
            if self.closed:
                return
            try:
                if self._login:
                    self._log_in(self._login, stream, opcode, body)
                elif opcode == _EXECUTE and self._writes.add_if_similar(self, stream, body):
                    pass
                elif opcode in _STATEMENTS:
                    self._run(parse_request(stream, opcode, body))
                elif opcode == Opcode.PREPARE:
                    self._prepare(stream, body)
                elif opcode == Opcode.REGISTER:
                    self.reply(stream, replies.READY)
                else:
                    raise MalformedError(f"unexpected message with the opcode {opcode}")
            except MalformedError as error:
                self.close_with(stream, replies.protocol_error(error))

    def _log_in(self, login: Generator[bytes, bytes, None], stream: int, opcode: int, body: bytes) -> None:
        if opcode != Opcode.AUTH_RESPONSE:
            raise MalformedError("a connection must log in first")
        try:
            self.reply(
                stream, ClientReply(Opcode.AUTH_CHALLENGE, frames.value(login.send(BodyReader(body).value() or b"")))
            )
        except StopIteration:
            self._login, self.max_request_bytes = None, MAX_REQUEST_BYTES
            self.reply(stream, ClientReply(Opcode.AUTH_SUCCESS, frames.value(None)))
        except RefusalError as refusal:
            self.close_with(stream, refusal.reply)

    # From a request to its statements

    def _run(self, request: ClientRequest, refreshed: bool = False) -> None:
        """Routes a QUERY, EXECUTE or BATCH. If it names an unknown table, the schema is first read again, once."""
        parsed: list[ParsedStatement] = []
        try:
            for member in request.members:
                parsed.append(self._resolve(member.statement))
            if not (refreshed or request.opcode == Opcode.EXECUTE) and self._names_new_table(parsed):
                self._run_async(request.stream, parsed[0], partial(self._run_refreshed, request, parsed))
            elif request.batch_kind or parsed[0].writes or isinstance(parsed[0].statement, s.BatchStatement):
                self._writes.add(self, request, parsed)
            elif parsed[0].tables and not parsed[0].reads_system_table:
                self._reads.serve(self, request, parsed[0])
            else:
                self._run_async(request.stream, parsed[0], partial(self._run_schema_statement, request, parsed[0]))
        except _UnpreparedError as error:
            self.reply(request.stream, replies.unprepared(error.args[0]))
        except RefusalError as refusal:
            unparsed = request.members[len(parsed) :]
            statement = outline(str(unparsed[0].statement), None) if unparsed else request_outline(request, parsed[0])
            self.refuse(request.stream, statement, refusal)

    def _resolve(self, statement: str | bytes) -> ParsedStatement:
        if isinstance(statement, str):
            return self._statements.parse(statement, self._keyspace)
        if parsed := self._statements.prepared.get(statement):
            return parsed
        raise _UnpreparedError(statement)

    def _names_new_table(self, parsed: list[ParsedStatement]) -> bool:
        names = (name for each in parsed if not each.reads_system_table for name in each.tables)
        return any((name.keyspace, name.name) not in self._catalog.tables for name in names)

    async def _run_refreshed(self, request: ClientRequest, parsed: list[ParsedStatement]) -> None:
        await self._refresh(parsed)
        self._run(request, refreshed=True)

    async def _refresh(self, parsed: list[ParsedStatement]) -> None:
        for keyspace in {name.keyspace for each in parsed for name in each.tables if name.keyspace}:
            await self._catalog.refresh(keyspace)

    def _run_async(
        self, stream: int, parsed: ParsedStatement, work: Callable[[], Awaitable[ClientReply | None]]
    ) -> None:
        """Runs work that has to wait for the backend's schema. `work` returns the reply, or None if it arranged one."""

        async def run() -> None:
            try:
                # Each connection runs one of these at a time, so that a flood from one client cannot starve the others.
                async with self._lock:
                    if not self.closed and (reply := await work()):
                        self.reply(stream, reply)
            except RefusalError as refusal:
                if parsed.tables == [_PEERS_V2]:  # Every driver tries this table first, so the user has nothing to fix.
                    self.reply(stream, refusal.reply)
                else:
                    self.refuse(stream, parsed.outline, refusal)
            except MalformedError as error:
                self.close_with(stream, replies.protocol_error(error))
            except RefusedError as error:
                if error.transient:
                    self.reply(stream, replies.SERVER_ERROR)
                else:
                    self.refuse(stream, parsed.outline, RefusalError(error.reply.message, "Correct the statement."))
            except IncompleteError:
                self.reply(stream, replies.SERVER_ERROR)

        self.spawn(run())

    # DDL, system tables and PREPARE

    async def _run_schema_statement(self, request: ClientRequest, parsed: ParsedStatement) -> ClientReply | None:
        """Answers a statement that touches no user rows: DDL, USE, or a SELECT from a system table."""
        if isinstance(parsed.statement, s.SchemaChange):
            return await self.service.schema_changes.run(parsed.statement, parsed.outline)
        self._checker.check(parsed.statement, parsed.outline)
        refuse_if(request_checks.check_consistency(request.consistency_name, is_write=False))
        match parsed.statement:
            case s.Select(name) as statement:
                select, values = SystemSelect(statement), bound_values(statement, request.members[0])
                if system_tables.describes_schema(name):
                    await self._catalog.refresh(select.keyspace(values))
                rows = self.service.system.rows(name, self.transport.get_extra_info("sockname")[0])
                return select.answer(rows, values, request.skips_metadata)
            case s.Use(keyspace) if keyspace in system_tables.SYSTEM_KEYSPACES:
                self._keyspace = keyspace
                return replies.result(ResultKind.SET_KEYSPACE, frames.string(keyspace))
            case s.Use(keyspace):
                await self._catalog.refresh(keyspace)
                self._keyspace = self._catalog.require_keyspace(keyspace)
                self.in_flight[request.stream] = parsed.outline, ()
                self.forward(request.stream, request.opcode, request.body)
                return None
        fix = "Read the schema from the tables of system_schema_mcs."
        raise RefusalError("This is a cqlsh command, not CQL", fix, code=ErrorCode.SYNTAX_ERROR)

    def _prepare(self, stream: int, body: bytes) -> None:
        cql = BodyReader(body).long_string()
        try:
            parsed = self._statements.parse(cql, self._keyspace)
        except RefusalError as refusal:
            self.refuse(stream, outline(cql, None), refusal)
        else:
            self._run_async(stream, parsed, partial(self._check_and_prepare, stream, body, parsed))

    async def _check_and_prepare(self, stream: int, body: bytes, parsed: ParsedStatement) -> ClientReply | None:
        statement = parsed.statement
        if not parsed.reads_system_table:
            await self._refresh([parsed])
        self._checker.check(statement, parsed.outline)
        if isinstance(statement, s.Select) and parsed.reads_system_table:
            id = hashlib.sha256(f"{statement.table} {parsed.cql}".encode()).digest()[:16]
            reply = SystemSelect(statement).prepared(id, self.version)
            self._statements.remember(id, parsed)
            return reply
        if isinstance(statement, s.Select):
            self._reads.plans.get(parsed)
        elif not isinstance(statement, s.Write | s.BatchStatement):
            raise RefusalError(*request_checks.NOT_PREPARABLE)
        for member in parsed.writes:
            self._writes.plans.get(member)
        if parsed.writes and self.proxy.faults.is_unconfigured():
            return UNCONFIGURED

        def prepare() -> BackendExchange:
            frame = yield BackendRequest(Opcode.PREPARE, body)
            self._statements.remember(messages.parse_prepared(frame).id, parsed)
            return replies.unchanged(frame)

        self.start_charged_exchange(stream, parsed.outline, (), prepare())
        return None

    # Refusals and refunds

    def refuse(self, stream: int, statement: str, refusal: RefusalError) -> None:
        """Answers with an error, and records it for the report under the outline `statement`."""
        self.service.refused.add(statement, refusal)
        self.reply(stream, refusal.reply)

    def start_charged_exchange(
        self, stream: int, statement: str, charges: Sequence[Charge], exchange: BackendExchange
    ) -> None:
        """Starts an exchange whose charges are refunded if the proxy or the backend refuses the request."""

        def guarded() -> BackendExchange:
            try:
                return (yield from exchange)
            except RefusalError as refusal:
                self._refund(stream)
                self.refuse(stream, statement, refusal)
                return None

        self.in_flight[stream] = statement, charges
        self.start_exchange(stream, guarded())

    def backend_refused(self, frame: Frame) -> Frame:
        statement, error = self._refund(frame.stream), messages.parse_error(frame)
        # Cassandra's message can quote a value, so it goes to the client but not into the report.
        if statement and error.code in _CLIENT_MISTAKES:
            message = "Cassandra refused it, and the client has the reason"
            self.service.refused.add(statement, RefusalError(message, _BACKEND_FIX, code=error.code))
        if error.code in _ERRORS_WITH_BACKEND_ADDRESSES:
            return frame._replace(flags=0, body=replies.SERVER_ERROR.body)
        return frame

    def _refund(self, stream: int) -> str:
        """Takes back the charges of the request on this stream, and returns its statement's outline."""
        statement, charges = self.in_flight.pop(stream, ("", ()))
        for charge in charges:
            charge.refund()
        return statement
