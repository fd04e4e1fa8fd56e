"""The toolkit's own control sessions, and loopback ports that are no cluster."""

import socket
from contextlib import contextmanager
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

from migrate.cluster.login import Login
from migrate.cluster.session import Session
from migrate.config.endpoint import Endpoint


def connect(url, password=None, role="source"):
    return Session(Login(Endpoint.parse(url), password), role)


@contextmanager
def dead_port(silent=False):
    """A port of our own that refuses connections or, if silent, takes them and never answers."""
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        if silent:
            holder.listen()
        yield holder.getsockname()[1]


@contextmanager
def serving(handle):
    """A port on which `handle(socket)` serves each connection."""

    class Handler(BaseRequestHandler):
        def handle(self):
            handle(self.request)

    with ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()
