"""The state that all connections to one rehearsal target share."""

import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from migrate.cluster.session import Session
from migrate.keyspaces import limits
from migrate.keyspaces.quotas import DEFAULT_QUOTAS
from migrate.rehearsal.auth import Logins
from migrate.rehearsal.capacity import Capacity
from migrate.rehearsal.catalog import Catalog, TableState
from migrate.rehearsal.ddl import SchemaChanges
from migrate.rehearsal.options import Options
from migrate.rehearsal.refused import RefusalLog
from migrate.rehearsal.statements import Known
from migrate.rehearsal.store import Store
from migrate.rehearsal.system_tables import SystemRows

_MAX_PREPARED = 50_000
_CACHED_TEXT_LENGTH = 2_000


class Service:
    def __init__(self, backend: Session, options: Options, logins: Logins, addresses: Sequence[str]) -> None:
        self.options = options
        self.logins = logins
        self.catalog = Catalog(Store(backend))
        self.schema_changes = SchemaChanges(self.catalog, options.ddl_seconds)
        self.capacity = Capacity(
            options.connection_requests, options.partition_write_units, limits.PARTITION_READ_UNITS
        )
        self.refused = RefusalLog()
        self.prepared: dict[bytes, Known] = {}
        self.rates = {"write": options.table_write_units, "read": options.table_read_units}
        quotas = {"write": DEFAULT_QUOTAS.table_write_units, "read": DEFAULT_QUOTAS.table_read_units}
        shown = {side: rate or quotas[side] for side, rate in self.rates.items() if rate is not None}
        self.system = SystemRows(self.catalog, options.region, backend.local["partitioner"], addresses, shown)
        self._parse_short = lru_cache(1_000)(Known.parse)
        self._last_timestamp = 0

    def parse(self, cql: str, keyspace: str | None) -> Known:
        return (self._parse_short if len(cql) <= _CACHED_TEXT_LENGTH else Known.parse)(cql, keyspace)

    def remember(self, id: bytes, known: Known) -> None:
        """Past the limit the oldest is forgotten, and its clients prepare it again."""
        self.prepared.setdefault(id, known)
        if len(self.prepared) > _MAX_PREPARED:
            del self.prepared[next(iter(self.prepared))]

    def rate(self, state: TableState, side: str) -> int:
        rate = self.rates[side]
        return state.units(side) if rate is None else rate

    def next_timestamp(self) -> int:
        """Stamped here because the backend runs a connection's requests side by side, in no order."""
        self._last_timestamp = max(self._last_timestamp + 1, time.time_ns() // 1000)
        return self._last_timestamp

    def to_json(self) -> dict[str, Any]:
        return {**self.capacity.to_json(), "refused": self.refused.to_json()}
