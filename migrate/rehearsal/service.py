"""The state that all connections to one rehearsal target share, and what request handlers need of a connection."""

import time
from collections.abc import Sequence
from typing import Protocol

from migrate.clock import Clock
from migrate.cluster.session import Session
from migrate.rehearsal.auth import LoginChecker
from migrate.rehearsal.faults import FaultableClient, Faults
from migrate.rehearsal.metering.buckets import RateBucket
from migrate.rehearsal.metering.capacity import CapacityMeter, Charge
from migrate.rehearsal.options import Options
from migrate.rehearsal.protocol.backend import BackendExchange
from migrate.rehearsal.protocol.replies import RefusalError
from migrate.rehearsal.schema.catalog import SchemaCatalog
from migrate.rehearsal.schema.changes import SchemaChanges
from migrate.rehearsal.schema.checker import RuleChecker
from migrate.rehearsal.schema.store import SchemaStore
from migrate.rehearsal.schema.system_tables import SystemRows
from migrate.rehearsal.statements.parsed import StatementCache
from migrate.rehearsal.statements.refusals import RefusalLog
from migrate.rehearsal.streams.shards import Streams
from migrate.rehearsal.timing import DelayedWork


class ServiceState:
    """Everything that the modelled service knows. It belongs to the event loop of the target's thread."""

    def __init__(
        self,
        backend: Session,
        options: Options,
        logins: LoginChecker,
        addresses: Sequence[str],
        faults: Faults,
        clock: Clock,
    ) -> None:
        self.backend = backend.login
        self.faults = faults
        self.clock = clock
        self.options = options
        self.logins = logins
        self.seconds_ahead = 0.0
        self.refused = RefusalLog()
        self.statements = StatementCache()
        self.delayed = DelayedWork(clock)
        self.catalog = SchemaCatalog(SchemaStore(backend))
        self.checker = RuleChecker(self.catalog, options.quotas, self.refused)
        self.capacity = CapacityMeter(options, clock, self.date)
        self.schema_changes = SchemaChanges(self.checker, self.delayed, backend.login, options, self.date)
        self.system = SystemRows(
            self.catalog, self.capacity.warm_units, options.region, backend.local["partitioner"], addresses
        )
        self.streams = Streams(self.catalog, self.system.stream_arn, options, clock, self.date)
        self._last_timestamp = 0

    def date(self) -> float:
        """The Unix time by which capacity changes are limited and tables grow. `advance_clock` moves it forward."""
        return self.clock.now() + self.seconds_ahead

    def next_timestamp(self) -> int:
        """Returns a write timestamp that is later than all earlier ones.

        On the service, the last write to arrive wins. The backend runs a connection's requests concurrently and in no
        fixed order, so the proxy has to stamp them itself.
        """
        self._last_timestamp = max(self._last_timestamp + 1, time.time_ns() // 1000)
        return self._last_timestamp


class ServedClient(FaultableClient, Protocol):
    """What `reads` and `writes` need from a client's connection. `server.connection.RehearsalConnection` provides
    it."""

    closed: bool
    bucket: RateBucket
    in_flight: dict[int, tuple[str, Sequence[Charge]]]

    def refuse(self, stream: int, statement: str, refusal: RefusalError) -> None: ...
    def forward(self, stream: int, opcode: int, body: bytes) -> None: ...
    def flush(self) -> None: ...
    def start_charged_exchange(
        self, stream: int, statement: str, charges: Sequence[Charge], exchange: BackendExchange
    ) -> None: ...
