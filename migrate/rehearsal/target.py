"""The rehearsal target: a model of Amazon Keyspaces, built from its documentation, in front of a real Cassandra."""

import ssl
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import trustme

from migrate.cluster.login import Login
from migrate.cluster.session import Session
from migrate.config.endpoint import Endpoint
from migrate.cql.kernels import load_kernels
from migrate.cql.schema import Schema
from migrate.errors import InputError
from migrate.rehearsal.auth import Credentials, Logins
from migrate.rehearsal.client import Client
from migrate.rehearsal.faults import Faults
from migrate.rehearsal.options import Options
from migrate.rehearsal.relay import Switchboard
from migrate.rehearsal.server import Server, listening
from migrate.rehearsal.service import Service
from migrate.rehearsal.statements import Known, check_rules
from migrate.rehearsal.write_queue import WriteQueue


@dataclass(frozen=True)
class Target:
    """A running rehearsal target. Any thread may use it."""

    endpoint: Endpoint
    _server: Server
    _service: Service

    @property
    def url(self) -> str:
        return str(self.endpoint)

    @property
    def env(self) -> dict[str, str]:
        """The dummy AWS variables that log in."""
        return self._service.logins.environment(self._service.logins.permanent)

    @property
    def faults(self) -> Faults:
        return self._server.board.faults

    def temporary_credentials(self, seconds: float) -> dict[str, str]:
        """Variables like `env`, with a session token that stops working after this long."""
        return self._service.logins.environment(self._service.logins.issue(seconds))

    def set_capacity(self, write_units: int | None = None, read_units: int | None = None) -> None:
        """Change what every table takes, without a word in the system tables. None goes by each table's settings."""
        self._service.rates = {"write": write_units, "read": read_units}

    def drop_connections(self) -> None:
        self._server.call(self._server.board.drop_connections)

    def stats(self) -> dict[str, Any]:
        return self._server.call(lambda: {**self._service.to_json(), "faults": dict(self.faults.counts)})


@contextmanager
def running_target(backend: Login, options: Options, credentials: Credentials | None = None) -> Iterator[Target]:
    board = Switchboard(backend, Faults(options.faults, options.seed), options.latency_ms / 1000)
    with ExitStack() as stack:
        sockets = stack.enter_context(listening(options.port, options.peers))
        session = stack.enter_context(Session(backend, "backend"))
        if session.release < (3,):
            raise InputError("The backend must be Cassandra 3.0 or later. Leave out --backend to have one started.")
        ca = Path(stack.enter_context(TemporaryDirectory(prefix="keyspaces-rehearsal-")), "ca.pem")
        tls = _certify(ca)
        _warm_up()

        logins = Logins(credentials or Credentials(), options.region)
        service = Service(session, options, logins, [each.getsockname()[0] for each in sockets])
        server, writes = Server(board), WriteQueue(service)
        stack.enter_context(server.serving(sockets, lambda: Client(board, service, writes), tls))
        stack.callback(lambda: server.run(service.schema_changes.finish()))
        if options.idle_seconds:
            server.cut_idle_connections(options.idle_seconds)
        endpoint = Endpoint("keyspaces", (sockets[0].getsockname(),), tls=True, ca=ca, region=options.region)
        yield Target(endpoint, server, service)


def _certify(ca: Path) -> ssl.SSLContext:
    """As on the service, the certificate names the endpoint and none of the peers. Its key stays in memory."""
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1", "localhost").configure_cert(context)
    authority.cert_pem.write_to_path(ca)
    return context


def _warm_up() -> None:
    """Load now what would otherwise stall every connection at its first use."""
    load_kernels()
    check_rules(Known.parse("USE system", None).statement, Schema())
