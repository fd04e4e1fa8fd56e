"""Listening on loopback, on a thread of its own."""

import asyncio
import errno
import socket
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from ssl import SSLContext
from threading import Thread
from typing import Any, TypeVar

import uvloop

from migrate.errors import InputError
from migrate.rehearsal.relay import Relay, Switchboard

_PORT_ATTEMPTS = 20

T = TypeVar("T")


@contextmanager
def listening(port: int, peers: int) -> Iterator[list[socket.socket]]:
    """Sockets on one port of 127.0.0.1, and of as many further loopback addresses as there are peers."""
    for _ in range(1 if port else _PORT_ATTEMPTS):  # a port that is free on one address may be taken on another
        with ExitStack() as stack:
            try:
                sockets = _bind(stack, port, peers)
            except OSError as error:
                failure = error
                continue
            yield sockets
            return
    raise InputError(f"Cannot listen on port {port}: {failure.strerror}. Choose another with --port.")


def _bind(stack: ExitStack, port: int, peers: int) -> list[socket.socket]:
    sockets = [stack.enter_context(socket.create_server(("127.0.0.1", port)))]
    try:
        for number in range(2, peers + 2):
            address = f"127.0.0.{number}", sockets[0].getsockname()[1]
            sockets.append(stack.enter_context(socket.create_server(address)))
    except OSError as error:
        if error.errno != errno.EADDRNOTAVAIL:  # macOS has only the first address, unless it is given aliases
            raise
    return sockets


class Server:
    """Its connections live on its own event loop. Other threads reach them through `call` and `run`."""

    def __init__(self, board: Switchboard) -> None:
        self.board = board
        self._loop = uvloop.new_event_loop()

    @contextmanager
    def serving(
        self, sockets: Sequence[socket.socket], relay: Callable[[], Relay], tls: SSLContext | None = None
    ) -> Iterator[None]:
        thread = Thread(target=self._loop.run_forever, name="rehearsal", daemon=True)
        thread.start()
        servers: list[asyncio.AbstractServer] = []
        try:
            for each in sockets:
                servers.append(self.run(self._loop.create_server(relay, sock=each.dup(), ssl=tls, backlog=1024)))
            yield
        finally:
            self.run(self._stop(servers))
            self._loop.call_soon_threadsafe(self._loop.stop)
            thread.join()
            self._loop.close()

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def call(self, function: Callable[[], T]) -> T:
        async def called() -> T:
            return function()

        return self.run(called())

    def cut_idle_connections(self, seconds: float) -> None:
        def sweep() -> None:
            self.board.drop_connections(seconds)
            self._loop.call_later(min(seconds / 4, 1), sweep)

        self.call(sweep)

    async def _stop(self, servers: list[asyncio.AbstractServer]) -> None:
        for server in servers:
            server.close()
        self.board.drop_connections()
        tasks = asyncio.all_tasks() - {asyncio.current_task()}
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await asyncio.sleep(0.01)  # each dropped connection closes its backend's on a later turn of the loop
