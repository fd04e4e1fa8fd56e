"""The HTTP server behind `--metrics`, which serves /metrics and /healthz."""

import json
import re
import socket
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from socketserver import TCPServer, ThreadingMixIn
from typing import Any
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer
from wsgiref.types import StartResponse, WSGIEnvironment

from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app

from migrate.errors import InputError
from migrate.monitoring.metrics import MigrationCollector

_ADDRESS = re.compile(r"(?:(?:\[(?P<ipv6>[0-9a-fA-F:.]+)]|(?P<host>[\w.-]*)):)?(?P<port>\d{1,5})", re.ASCII)
_LOOPBACK = "127.0.0.1"
_HIGHEST_PORT = 65_535
_POLL_SECONDS = 0.1  # which is how long the server takes to stop


def parse_address(text: str) -> tuple[str, int]:
    """Reads PORT, HOST:PORT or [IPV6]:PORT. Without a host, only this machine can connect."""
    found = _ADDRESS.fullmatch(text.strip())
    if not found or int(found["port"]) > _HIGHEST_PORT:
        raise InputError("--metrics takes a port up to 65535, or a host and a port, as in 9464 or 0.0.0.0:9464.")
    return found["ipv6"] or found["host"] or _LOOPBACK, int(found["port"])


class _Handler(WSGIRequestHandler):
    timeout = 10  # seconds, so that a silent client does not keep its thread

    def log_message(self, *_: Any) -> None:
        """Scrapes are not logged."""


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        super().__init__((host, port), _Handler)

    def server_bind(self) -> None:
        """Leaves out the base class's look-up of the host's name, which can hang."""
        TCPServer.server_bind(self)
        self.server_name, self.server_port = self.socket.getsockname()[:2]
        self.setup_environ()

    def handle_error(self, *_: Any) -> None:
        """A client that hangs up or times out is no concern of the migration's."""


@contextmanager
def serving_metrics(address: str, collector: MigrationCollector) -> Iterator[str]:
    """Serves until the block ends, and yields the URL of the metrics."""
    host, port = parse_address(address)
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)
    metrics = make_wsgi_app(registry)

    def answer(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            body: Iterable[bytes] = metrics(request, respond)
            return body
        status, content = _health(collector) if request["PATH_INFO"] == "/healthz" else _NOT_FOUND
        respond(status, [("Content-Type", "application/json")])
        return [json.dumps(content).encode() + b"\n"]

    try:
        server = _Server(host, port)
    except (OSError, TypeError) as error:  # A name that cannot be encoded raises TypeError.
        raise InputError(
            f"Cannot serve metrics on {host}, port {port}: {getattr(error, 'strerror', None) or error}. "
            "Give --metrics a free port, and an address of this machine."
        ) from None
    with server:
        server.set_app(answer)
        threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], name="metrics", daemon=True).start()
        try:
            yield f"http://{f'[{host}]' if ':' in host else host}:{server.server_port}/metrics"
        finally:
            server.shutdown()


_NOT_FOUND = "404 Not Found", {"error": "The paths are /metrics and /healthz."}


def _health(collector: MigrationCollector) -> tuple[str, object]:
    stalls = [
        {"keyspace": each.events.keyspace, "cause": cause, "table": table}
        for each in tuple(collector.keyspaces)
        for cause, table in sorted(each.events.stalls, key=str)
    ]
    status = "503 Service Unavailable" if stalls else "200 OK"
    return status, {"status": "stalled" if stalls else "ok", "stalls": stalls}
