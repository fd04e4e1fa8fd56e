"""A client's connection, paired with one to the backend. Stream ids pass through unchanged.

This part knows nothing of the service: it moves frames and strikes them with faults. Subclasses say what goes on.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from typing import Any, cast

from migrate.cluster.login import Login
from migrate.rehearsal import replies
from migrate.rehearsal.faults import Fault, Faults
from migrate.rehearsal.replies import Reply
from migrate.rehearsal.requests import Request
from migrate.wire import frames, messages
from migrate.wire.connection import Connection
from migrate.wire.frames import HEADER, RESPONSE, Frame, FrameSplitter, MalformedError, Opcode, Reader
from migrate.wire.messages import ErrorCode, RequestError, Rows

MAX_REQUEST_BYTES = 32 * 2**20  # eight times the largest batch, since a blob doubles when it is written as a literal

# An empty page must carry a paging state even when it is the first, and Cassandra has none for "from the start".
_FROM_THE_START = b"\xffrehearsal: from the start"
_UNAUTHORIZED = replies.error(
    ErrorCode.UNAUTHORIZED, "User arn:aws:iam::000000000000:user/rehearsal has no permissions."
)
_ERROR = int(Opcode.ERROR)

Filter = Callable[[Frame], Reply | None]  # from the backend's reply to the client's; None withholds it


@dataclass
class Switchboard:
    """What the connections of one proxy share."""

    backend: Login
    faults: Faults
    latency_seconds: float = 0
    relays: set[Relay] = field(default_factory=set)
    numbers: Iterator[int] = field(default_factory=count)

    def drop_connections(self, idle_seconds: float = 0) -> None:
        for relay in list(self.relays):
            if time.monotonic() - relay.heard_at >= idle_seconds:
                relay.drop()


class _Link(Connection):
    """Logs in as any connection does, and then hands the socket to its relay."""

    relay: Relay | None = None

    @property
    def transport(self) -> asyncio.Transport:
        return self._transport

    def data_received(self, data: bytes) -> None:
        (self.relay.backend_sent if self.relay else super().data_received)(data)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self.relay:
            self.relay.drop()

    def pause_writing(self) -> None:
        if self.relay:
            self.relay.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.relay:
            self.relay.transport.resume_reading()


class Relay(asyncio.Protocol):
    versions: tuple[int, ...] = (4,)

    def __init__(self, board: Switchboard) -> None:
        self.board = board
        self.faults = board.faults
        self.number = next(board.numbers)
        self.transport: asyncio.Transport
        self.link: _Link | None = None
        self.version = 0
        self.heard_at = time.monotonic()
        self.closed = False
        self._requests, self._replies = FrameSplitter(MAX_REQUEST_BYTES), FrameSplitter()
        self._to_client: list[bytes] = []
        self._to_backend: list[bytes] = []
        self._filters: dict[int, Filter] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    # What subclasses fill in

    def started(self, stream: int) -> None:
        """Answer STARTUP. The backend is connected."""
        raise NotImplementedError

    def serve(self, requests: list[tuple[int, int, bytes]]) -> None:
        """Handle the stream, opcode and body of each request of one socket read."""
        raise NotImplementedError

    def backend_refused(self, frame: Frame) -> Frame:
        return frame

    # The client's side

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self.board.relays.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True
        self.board.relays.discard(self)
        if self.link:
            self.link.transport.close()

    def pause_writing(self) -> None:
        if self.link and not self.closed:
            self.link.transport.pause_reading()

    def resume_writing(self) -> None:
        if self.link and not self.closed:
            self.link.transport.resume_reading()

    def data_received(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        self.version = self.version or (data[0] if data[0] in self.versions else self.versions[0])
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
                if opcode == Opcode.OPTIONS:
                    self.reply(stream, replies.SUPPORTED)
                elif self.link:
                    requests.append((stream, opcode, _without_payload(body) if flags & frames.CUSTOM_PAYLOAD else body))
                elif opcode == Opcode.STARTUP and not self._tasks:
                    self.spawn(self._start(stream))
                else:
                    raise MalformedError("a connection begins with STARTUP")
            self.serve(requests)
        except MalformedError as error:
            self.hang_up(stream, replies.error(ErrorCode.PROTOCOL_ERROR, str(error)))
        self.flush()

    def reply(self, stream: int, reply: Reply, flags: int = 0) -> None:
        opcode, body = reply
        self._to_client += HEADER.pack(self.version | RESPONSE, flags, stream, opcode, len(body)), body

    def hang_up(self, stream: int, reply: Reply) -> None:
        self.reply(stream, reply)
        self._write_to_client(self.packed(b"".join(self._to_client)))
        self.closed = True
        self.transport.close()

    def drop(self) -> None:
        self.flush()  # writes that were admitted reach the backend, and their client never hears of it
        self.closed = True
        self.transport.abort()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Do something that has to wait, and send what it leaves to be sent."""

        async def run() -> None:
            try:
                await work
            except MalformedError as error:
                self.hang_up(0, replies.error(ErrorCode.PROTOCOL_ERROR, str(error)))
            except Exception:
                self.drop()  # or the client would wait for ever
                raise
            self.flush()

        task = asyncio.create_task(run())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def flush(self) -> None:
        if self._to_backend and self.link and not self.link.transport.is_closing():
            self.link.transport.write(self.packed(b"".join(self._to_backend)))
        if self._to_client:
            data = self.packed(b"".join(self._to_client))
            if self.board.latency_seconds:
                asyncio.get_running_loop().call_later(self.board.latency_seconds, self._write_to_client, data)
            else:
                self._write_to_client(data)
        self._to_backend, self._to_client = [], []

    def packed(self, data: bytes) -> bytes:
        """Frames as they travel. Protocol v4 sends them bare."""
        return data

    def _write_to_client(self, data: bytes) -> None:
        if not (self.closed or self.transport.is_closing()):
            self.transport.write(data)

    # The backend's side

    async def _start(self, stream: int) -> None:
        login = self.board.backend
        address = login.endpoint.hosts[0]
        try:
            link = await _Link.open(
                address, self.version, login.ssl_context(), login.server_hostname(address[0]), login.authenticator()
            )
        except RequestError as error:
            too_new = error.code == ErrorCode.PROTOCOL_ERROR
            self.hang_up(stream, replies.error(error.code, error.message) if too_new else replies.SERVER_ERROR)
            return
        if self.closed:
            link.close()
            return
        self.link = cast(_Link, link)
        self.link.relay = self
        self.started(stream)

    def forward(self, stream: int, opcode: int, body: bytes, filter: Filter | None = None) -> None:
        if filter:
            self._filters[stream] = filter
        self._to_backend += HEADER.pack(self.version, 0, stream, opcode, len(body)), body

    def backend_sent(self, data: bytes) -> None:
        try:
            for version, flags, stream, opcode, body in self._replies.feed(data):
                if opcode == _ERROR or stream in self._filters:
                    self._pass_back(Frame(version, flags, stream, opcode, body))
                else:
                    self._to_client += HEADER.pack(version, flags, stream, opcode, len(body)), body
        except MalformedError:
            self.drop()
        self.flush()

    def _pass_back(self, frame: Frame) -> None:
        filter = self._filters.pop(frame.stream, None)
        if frame.opcode == _ERROR:
            frame = self.backend_refused(frame)
        elif filter:
            reply = filter(frame)
            if reply is None:
                return
            if reply.body is not frame.body:
                frame = Frame(frame.version, 0, frame.stream, *reply)
        self._to_client.append(frame.encode())

    # Faults

    def strike(self, request: Request, is_write: bool) -> tuple[bool, Fault | None]:
        """Whether the request may go on, and the fault that it meets. One that may not has been dealt with."""
        faults = self.faults
        if faults.denying:
            self.reply(request.stream, _UNAUTHORIZED)
            return False, None
        fault = faults.pick(is_write)
        if not is_write and faults.fail_reads and faults.fail_reads(request.members[0].values()):
            fault = Fault.READ_TIMEOUT
        if fault is None:
            return True, None
        faults.counts[fault.value] += 1
        match fault:
            case Fault.DROP:
                self.drop()
            case Fault.THROTTLE:
                self.reply(request.stream, replies.WRITE_TIMEOUT)
            case Fault.READ_TIMEOUT:
                self.reply(request.stream, replies.READ_TIMEOUT)
            case Fault.SERVER_ERROR if not is_write or faults.random.random() < 0.5:
                self.reply(request.stream, replies.SERVER_ERROR)
            case _:
                return True, fault
        return False, fault

    def forward_write(self, request: Request, fault: Fault | None) -> None:
        self.forward(request.stream, request.opcode, request.body, (lambda _: AFTER_WRITE[fault]) if fault else None)

    def forward_read(self, request: Request, fault: Fault | None, meter: Callable[[Rows], None] | None = None) -> None:
        size, state = request.paging()
        if fault is Fault.SHORT_PAGE and size and size > 1:
            size = int(size ** self.faults.random.random())  # as likely under 10 as from 10 to 100
        request.repage(size, None if state == _FROM_THE_START else state)
        again = (state or _FROM_THE_START) if fault is Fault.EMPTY_PAGE and size else None
        self.forward(request.stream, request.opcode, request.body, partial(self._page_arrived, again, meter))

    def _page_arrived(self, again: bytes | None, meter: Callable[[Rows], None] | None, frame: Frame) -> Reply:
        if again:
            return replies.emptied(frame, again)
        page = messages.parse_rows(frame)
        if page.count > self.faults.max_page_rows:
            self.faults.counts["large_page"] += 1
            return replies.READ_TIMEOUT
        if meter:
            meter(page)
        return unchanged(frame)


AFTER_WRITE = {
    Fault.WRITE_TIMEOUT: replies.WRITE_TIMEOUT,
    Fault.SERVER_ERROR: replies.SERVER_ERROR,
    Fault.LOST_REPLY: None,
}


def unchanged(frame: Frame) -> Reply:
    return Reply(frame.opcode, frame.body)


def _without_payload(body: bytes) -> bytes:
    reader = Reader(body)
    for _ in range(reader.short()):
        reader.string()
        reader.value()
    return body[reader.at :]
