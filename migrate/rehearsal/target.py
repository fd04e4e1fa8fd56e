"""Starts a rehearsal target, and gives the caller a handle with which to control it and read its figures."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from ipaddress import ip_address
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from migrate.clock import Clock
from migrate.cluster.login import Login
from migrate.cluster.session import Session
from migrate.config.endpoint import Endpoint
from migrate.cql.kernels import load_kernels
from migrate.errors import InputError
from migrate.keyspaces.rules import check_statement
from migrate.rehearsal.auth import Credentials, LoginChecker
from migrate.rehearsal.faults import Faults
from migrate.rehearsal.metering import totals
from migrate.rehearsal.options import LOOPBACK, Options
from migrate.rehearsal.reads.handler import ReadHandler
from migrate.rehearsal.server import certificate
from migrate.rehearsal.server.connection import ProxyState, RehearsalConnection
from migrate.rehearsal.server.listener import ProxyServer, listening
from migrate.rehearsal.service import ServiceState
from migrate.rehearsal.statements.parsed import ParsedStatement
from migrate.rehearsal.streams.server import URL_VARIABLE, serving_streams
from migrate.rehearsal.timing import WALL_CLOCK
from migrate.rehearsal.writes.queue import WriteQueue


@dataclass(frozen=True)
class RehearsalTarget:
    """A running rehearsal target. Any thread may use it."""

    endpoint: Endpoint
    trust_store: Path  # for Java, with the password `certificate.TRUST_STORE_PASSWORD`
    streams_url: str  # of the `keyspacesstreams` API
    _server: ProxyServer
    _service: ServiceState

    @property
    def url(self) -> str:
        return str(self.endpoint)

    @property
    def env(self) -> dict[str, str]:
        """The AWS environment variables, with dummy credentials, that a client needs to log in and find streams."""
        return self._service.logins.environment(self._service.logins.permanent) | {URL_VARIABLE: self.streams_url}

    @property
    def faults(self) -> Faults:
        return self._server.proxy.faults

    def temporary_credentials(self, seconds: float) -> dict[str, str]:
        """Returns variables like those of `env`, with a session token that expires after `seconds`."""
        return self.env | self._service.logins.environment(self._service.logins.issue(seconds))

    def set_capacity(self, write_units: int | None = None, read_units: int | None = None) -> None:
        """Sets the units per second that every table accepts, without changing what the system tables show.

        None returns to each table's own settings, and 0 means no limit.
        """
        self._service.capacity.rates = {"write": write_units, "read": read_units}

    def advance_clock(self, seconds: float) -> None:
        """Moves forward the date by which capacity changes are limited, tables grow and streams are trimmed.

        Rate limits and delays are not affected, and rows do not expire any sooner.
        """

        def advance() -> None:
            self._service.capacity.end_second()
            self._service.seconds_ahead += seconds

        self._server.call(advance)

    def drop_connections(self) -> None:
        self._server.call(self._server.proxy.drop_connections)

    def stats(self) -> dict[str, Any]:
        """Returns the report so far: capacity units, throttles, refused statements and injected faults."""
        service = self._service
        return self._server.call(
            lambda: {**totals.totals(service.capacity), **service.refused.to_json(), "faults": dict(self.faults.counts)}
        )

    def workload(self) -> dict[str, Any]:
        """Returns the traffic so far, in the format of the workload file that `assess` reads."""
        return self._server.call(partial(totals.workload, self._service.capacity))


@contextmanager
def running_target(
    backend: Login, options: Options, credentials: Credentials | None = None, clock: Clock = WALL_CLOCK
) -> Iterator[RehearsalTarget]:
    """Serves a rehearsal target in front of `backend`, on its own thread, until the `with` block ends."""
    proxy = ProxyState(backend, Faults(options.faults, options.seed, clock), options.latency_ms / 1000, clock)
    with ExitStack() as stack:
        sockets = stack.enter_context(listening(options.port, options.peers, options.host))
        address, port = sockets[0].getsockname()[:2]
        session = stack.enter_context(Session(backend, "backend"))
        if session.release < (3,):
            raise InputError("The backend must be Cassandra 3.0 or later. Leave out --backend to have one started.")
        folder = Path(stack.enter_context(TemporaryDirectory(prefix="keyspaces-rehearsal-")))
        tls = certificate.issue_certificate(folder, options.host, address)
        _warm_up()

        logins = LoginChecker(credentials or Credentials(), options.region, clock)
        service = ServiceState(
            session, options, logins, [each.getsockname()[0] for each in sockets], proxy.faults, clock
        )
        server, reads, writes = ProxyServer(proxy), ReadHandler(service), WriteQueue(service)
        stack.enter_context(server.serving(sockets, lambda: RehearsalConnection(proxy, service, reads, writes), tls))
        stack.callback(lambda: server.run(service.delayed.finish()))
        server.every(1, service.capacity.end_second)
        if options.idle_seconds:
            server.every(min(options.idle_seconds / 4, 1), partial(proxy.drop_connections, options.idle_seconds))
        if ip_address(address).is_unspecified:
            address = "::1" if ":" in address else LOOPBACK
        endpoint = Endpoint(
            "keyspaces", ((address, port),), tls=True, ca=folder / certificate.CA, region=options.region
        )
        streams_url = stack.enter_context(serving_streams(service.streams, logins, server.call))
        yield RehearsalTarget(endpoint, folder / certificate.TRUST_STORE, streams_url, server, service)


def _warm_up() -> None:
    """Loads the kernels, the grammar and the rules now, because loading them later would stall every connection."""
    load_kernels()
    check_statement(ParsedStatement.parse("USE system", None).statement)
