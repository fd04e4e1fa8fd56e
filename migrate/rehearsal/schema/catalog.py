"""The proxy's view of the schema: the backend's objects, each with the status and settings of the service."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import cached_property
from threading import Thread
from typing import NamedTuple, TypeVar
from uuid import UUID

from migrate.cql.schema import Schema, Table
from migrate.cql.statements import QualifiedName
from migrate.keyspaces.rules import request_checks
from migrate.rehearsal.protocol.replies import RefusalError
from migrate.rehearsal.schema.settings import ObjectSettings
from migrate.rehearsal.schema.store import SchemaSnapshot, SchemaStore, keyspace_id

ACTIVE, CREATING, UPDATING, DELETING, RESTORING = "ACTIVE", "CREATING", "UPDATING", "DELETING", "RESTORING"

T = TypeVar("T")


class ObjectKey(NamedTuple):
    """Identifies a keyspace, a type or a table."""

    kind: str  # KEYSPACE, TYPE or TABLE, as the protocol spells them
    keyspace: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.kind.lower()} {self.keyspace}.{self.name}".removesuffix(".")


@dataclass(frozen=True)
class TableEntry:
    """A table with its id and settings.

    Any change replaces the whole entry, so a cached plan can tell by identity that it is out of date.
    """

    table: Table
    id: UUID
    settings: ObjectSettings
    created_at: float = field(default_factory=time.time, compare=False)

    @cached_property
    def ttl_enabled(self) -> bool:
        return "ttl" in self.settings.properties or self.table.default_ttl > 0

    @cached_property
    def client_timestamps(self) -> bool:
        return "client_side_timestamps" in self.settings.properties


class SchemaCatalog:
    """Caches the backend's schema. Other programs may change it, so all but reads and writes call `refresh` first."""

    def __init__(self, store: SchemaStore) -> None:
        self.store = store
        self.schema = Schema()
        self.tables: dict[tuple[str | None, str], TableEntry] = {}
        self.keyspace_settings: dict[str, ObjectSettings] = {}
        self.pending: dict[ObjectKey, str] = {}  # the status of each object that is not ACTIVE
        self.long_changes: set[ObjectKey] = set()  # those among them that are being pre-warmed, or getting a Region
        self.new_regions: dict[str, list[str]] = {}  # by keyspace, the Regions that its last ALTER added
        self._lock = asyncio.Lock()

    def status(self, key: ObjectKey) -> str:
        return self.pending.get(key, ACTIVE)

    def regions_being_added(self, keyspace: str) -> list[str]:
        return self.new_regions[keyspace] if ObjectKey("KEYSPACE", keyspace) in self.long_changes else []

    def exists(self, key: ObjectKey) -> bool:
        keyspace = self.schema.keyspaces.get(key.keyspace)
        if keyspace is None or key.kind == "KEYSPACE":
            return keyspace is not None
        return key.name in (keyspace.types if key.kind == "TYPE" else keyspace.tables)

    def unconfigured(self, key: ObjectKey) -> RefusalError:
        """Returns the service's error for an object that does not exist, or is not ready yet."""
        if self.status(key) in (CREATING, RESTORING):
            return RefusalError(*request_checks.not_ready(f"unconfigured {key}"))
        return RefusalError(f"unconfigured {key}", "Create it first, or correct the name.")

    def require_keyspace(self, name: str | None) -> str:
        if name is None:
            raise RefusalError("No keyspace has been specified", "USE a keyspace, or write keyspace.table.")
        if name not in self.schema.keyspaces or self.status(ObjectKey("KEYSPACE", name)) in (CREATING, DELETING):
            raise self.unconfigured(ObjectKey("KEYSPACE", name))
        return name

    def usable(self, name: QualifiedName) -> TableEntry:
        """Returns a table that can be read and written now, or raises RefusalError."""
        entry = self.tables.get((name.keyspace, name.name))
        if entry is None or self.pending:
            key = ObjectKey("TABLE", self.require_keyspace(name.keyspace), name.name)
            if entry is None or self.status(key) not in (ACTIVE, UPDATING):
                raise self.unconfigured(key)
        return entry

    async def refresh(self, keyspace: str | None = None, finishing: ObjectKey | None = None) -> None:
        """Reads one keyspace, or all of them, from the backend again.

        A table that is UPDATING keeps its old entry, until a call names it as `finishing`.
        """
        if snapshot := await self.call(lambda: self.store.read_changes(keyspace, force=finishing is not None)):
            self._apply_snapshot(snapshot, keyspace, finishing)

    async def call(self, blocking: Callable[[], T]) -> T:
        """Runs a blocking call to the backend, one at a time.

        It uses a daemon thread, because an executor would delay the process's exit while the backend is down.
        """
        outcome: Future[T] = Future()

        def run() -> None:
            outcome.set_running_or_notify_cancel()
            try:
                outcome.set_result(blocking())
            except Exception as error:
                outcome.set_exception(error)

        async with self._lock:
            Thread(target=run, daemon=True).start()
            return await asyncio.wrap_future(outcome)

    def _apply_snapshot(self, snapshot: SchemaSnapshot, only: str | None, finishing: ObjectKey | None) -> None:
        others = {name: keyspace for name, keyspace in self.schema.keyspaces.items() if only not in (None, name)}
        self.schema = Schema(others | snapshot.keyspaces)
        saved = {name: snapshot.settings.get(keyspace_id(name), ObjectSettings()) for name in snapshot.keyspaces}
        self.keyspace_settings = {name: self.keyspace_settings[name] for name in others} | saved
        known, self.tables = self.tables, {key: entry for key, entry in self.tables.items() if key[0] in others}
        for table in Schema(snapshot.keyspaces).tables():
            key = table.keyspace, table.name
            if (id := snapshot.ids.get(key)) is None:
                continue  # dropped while it was being read
            old, new = known.get(key), TableEntry(table, id, snapshot.settings.get(id, ObjectSettings()))
            if old is None or old.id != id:
                self.tables[key] = new
            elif old == new or (
                self.status(ObjectKey("TABLE", *key)) == UPDATING and ObjectKey("TABLE", *key) != finishing
            ):
                self.tables[key] = old
            else:
                self.tables[key] = TableEntry(table, id, new.settings, old.created_at)
