"""Connections to the backend, which is the Cassandra node that stores the rehearsal's rows."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Generator
from contextlib import asynccontextmanager, closing
from typing import Protocol, TypeVar, cast

from migrate.cluster.login import Login
from migrate.rehearsal.protocol.replies import ClientReply
from migrate.rehearsal.protocol.requests import BackendRequest
from migrate.wire.connection import Connection
from migrate.wire.frames import Frame

C = TypeVar("C", bound=Connection)


class BackendListener(Protocol):
    """Receives the bytes and the events of a `BackendLink`."""

    def backend_sent(self, data: bytes) -> None: ...
    def backend_is_full(self, full: bool) -> None: ...
    def drop(self) -> None: ...


class BackendLink(Connection):
    """Logs in as any connection does. Once it has a `listener`, it passes on the backend's bytes without parsing
    them."""

    listener: BackendListener | None = None

    @property
    def transport(self) -> asyncio.Transport:
        return self._transport

    def data_received(self, data: bytes) -> None:
        (self.listener.backend_sent if self.listener else super().data_received)(data)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        if self.listener:
            self.listener.drop()

    def pause_writing(self) -> None:
        if self.listener:
            self.listener.backend_is_full(True)

    def resume_writing(self) -> None:
        if self.listener:
            self.listener.backend_is_full(False)


async def connect(kind: type[C], login: Login, version: int) -> C:
    """Opens a connection of the given class to the login's first host, and logs in."""
    address, name = login.route(login.contact_points[0])
    return cast(C, await kind.open(address, version, login.ssl_context(), name, login.authenticator()))


@asynccontextmanager
async def connected(login: Login) -> AsyncIterator[Connection]:
    """Opens a connection for work that continues after the client's request has been answered."""
    with closing(await connect(Connection, login, 4)) as connection:
        yield connection


# An exchange answers one client request that needs more than forwarding. It is a generator that yields requests for the
# backend, is sent the result of each, and returns the reply for the client, or None for no reply. Its requests use the
# client's stream id, one at a time. If the backend answers with an error, the exchange ends and the client gets that.
BackendExchange = Generator[BackendRequest, Frame, ClientReply | None]
