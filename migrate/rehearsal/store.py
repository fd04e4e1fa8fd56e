"""The backend's schema, and the table settings that Cassandra has no place for. Every call blocks."""

import json
from dataclasses import dataclass
from uuid import UUID

from migrate.cluster.inventory import inventory
from migrate.cluster.session import Session
from migrate.cql.schema import Keyspace
from migrate.errors import IncompleteError, InputError
from migrate.keyspaces.rewrite import keyspace_ddl

ONE_COPY = {"class": "SimpleStrategy", "replication_factor": "1"}

# Settings go by the table's id, so a table that is dropped and made again starts afresh, whoever dropped it.
_OWN_KEYSPACE, _OWN_TABLE = "keyspaces_rehearsal", "settings_v1"
_SETTINGS = f"{_OWN_KEYSPACE}.{_OWN_TABLE}"
_READ_ATTEMPTS = 5

Properties = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Snapshot:
    keyspaces: dict[str, Keyspace]
    ids: dict[tuple[str, str], UUID]
    properties: dict[UUID, Properties]


class Store:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._version: UUID | None = None
        self._unchanged: set[str | None] = set()

    def read_changes(self, keyspace: str | None, force: bool) -> Snapshot | None:
        """One keyspace or all of them, unless the schema is as it was when they were last read."""
        if force:
            self._unchanged.clear()
        for _ in range(_READ_ATTEMPTS - 1):
            try:
                return self._read_changes(keyspace)
            except IncompleteError:
                if self._version == self._current_version():  # else another client's DDL got in the way
                    raise
        return self._read_changes(keyspace)

    def change(self, cql: str) -> None:
        self._unchanged.clear()
        self._session.query(cql)

    def save(self, id: UUID, properties: Properties) -> None:
        self._unchanged.clear()
        self._session.query(keyspace_ddl(_OWN_KEYSPACE, ONE_COPY))
        self._session.query(f"CREATE TABLE IF NOT EXISTS {_SETTINGS} (id uuid PRIMARY KEY, properties text)")
        self._session.query(f"INSERT INTO {_SETTINGS} (id, properties) VALUES (%s, %s)", [id, json.dumps(properties)])

    def _current_version(self) -> UUID:
        version: UUID = self._session.query("SELECT schema_version FROM system.local")[0]["schema_version"]
        return version

    def _read_changes(self, keyspace: str | None) -> Snapshot | None:
        if (version := self._current_version()) != self._version:
            self._version, self._unchanged = version, set()
        if self._unchanged & {None, keyspace}:
            return None
        try:
            keyspaces = inventory(self._session, keyspace).keyspaces
        except InputError:  # there is no such keyspace
            keyspaces = {}
        keyspaces.pop(_OWN_KEYSPACE, None)
        rows = self._session.query("SELECT keyspace_name, table_name, id FROM system_schema.tables")
        ids = {(row["keyspace_name"], row["table_name"]): row["id"] for row in rows}
        saved = self._session.query(f"SELECT * FROM {_SETTINGS}") if (_OWN_KEYSPACE, _OWN_TABLE) in ids else []
        self._unchanged.add(keyspace)
        return Snapshot(keyspaces, ids, {row["id"]: json.loads(row["properties"]) for row in saved})
