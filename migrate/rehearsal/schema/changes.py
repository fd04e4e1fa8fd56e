"""Runs DDL as the service does: a statement is answered at once, and its object is ready some time later.

A change that Cassandra has to validate, such as a new table, goes to the backend before the answer, and the object
stays unusable until the delay is over. Other changes, such as a drop, go to the backend when the delay is over.
"""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from uuid import UUID

from migrate.cluster.login import Login
from migrate.cql import ddl
from migrate.cql import statements as s
from migrate.cql.definitions import definition_error, table_of
from migrate.cql.parser import parse_statement
from migrate.cql.quoting import qualified, quote_name
from migrate.cql.schema import ColumnKind, Schema, Table, UserType
from migrate.cql.statements import Statement
from migrate.cql.types import CqlType
from migrate.errors import IncompleteError
from migrate.keyspaces import limits, rewrite
from migrate.keyspaces.quotas import increase_command
from migrate.keyspaces.rules import inspection, request_checks
from migrate.keyspaces.rules.request_checks import WAIT_FOR_DDL
from migrate.rehearsal.options import Options
from migrate.rehearsal.protocol import replies
from migrate.rehearsal.protocol.replies import ClientReply, RefusalError
from migrate.rehearsal.schema import regions
from migrate.rehearsal.schema.catalog import (
    ACTIVE,
    CREATING,
    DELETING,
    RESTORING,
    UPDATING,
    ObjectKey,
    SchemaCatalog,
    TableEntry,
)
from migrate.rehearsal.schema.checker import RuleChecker
from migrate.rehearsal.schema.restore import check_restorable, copy_rows
from migrate.rehearsal.schema.settings import OPERATIONS, ObjectSettings, altered_settings, new_settings
from migrate.rehearsal.schema.store import ONE_REPLICA, keyspace_id
from migrate.rehearsal.timing import DelayedWork
from migrate.wire import frames
from migrate.wire.messages import ErrorCode, RequestError, ResultKind


class AccountQuotas:
    """Checks DDL against the quotas of the AWS account.

    The backend may hold other people's keyspaces, so only those that DDL has named since the target started count.
    """

    def __init__(self, checker: RuleChecker) -> None:
        self._checker, self._catalog = checker, checker.catalog
        self._keyspaces: set[str] = set()
        self._reserved: dict[ObjectKey, ObjectSettings] = {}  # for tables with a change in progress

    def add_keyspace(self, keyspace: str | None) -> None:
        """Counts this keyspace as the account's from now on, and forgets those that have been dropped."""
        self._keyspaces &= self._catalog.schema.keyspaces.keys() | {key.keyspace for key in self._catalog.pending}
        if keyspace:
            self._keyspaces.add(keyspace)

    def check(self, statement: Statement, outline: str) -> None:
        own = {name: each for name, each in self._catalog.schema.keyspaces.items() if name in self._keyspaces}
        self._checker.check(statement, outline, Schema(own))

    def reserve_capacity(self, table: ObjectKey, settings: ObjectSettings) -> None:
        """Records a table's new provisioned capacity. Refuses an increase that takes the account past its quota."""
        self._reserved = {key: each for key, each in self._reserved.items() if key in self._catalog.pending}
        self._reserved.pop(table, None)
        entries = (each for each in self._catalog.tables.values() if each.table.keyspace in self._keyspaces)
        others = {
            ObjectKey("TABLE", each.table.keyspace, each.table.name): each.settings for each in entries
        } | self._reserved
        before = others.pop(table, ObjectSettings())
        for operation in OPERATIONS:
            units = settings.provisioned(operation) + sum(each.provisioned(operation) for each in others.values())
            allowed = getattr(self._checker.quotas, quota := f"account_{operation}_units")
            if units > allowed and settings.provisioned(operation) > before.provisioned(operation):
                message = f"The account's tables would have {units:,} {operation} units, and the quota is {allowed:,}."
                raise RefusalError(message, increase_command(quota, units))
        self._reserved[table] = settings


_CHANGES = {CREATING: "CREATED", RESTORING: "CREATED", UPDATING: "UPDATED", DELETING: "DROPPED"}

DdlStep = Callable[[], Awaitable[None]]


class StatusTransitions:
    """Holds an object in CREATING, UPDATING, RESTORING or DELETING for as long as a schema change takes."""

    def __init__(self, catalog: SchemaCatalog, delayed: DelayedWork, options: Options) -> None:
        self._catalog, self._delayed, self._seconds = catalog, delayed, options.ddl_seconds
        self._long_seconds = options.ddl_seconds if options.long_ddl_seconds is None else options.long_ddl_seconds

    async def start(
        self,
        key: ObjectKey,
        status: str,
        now: DdlStep | None = None,
        later: DdlStep | None = None,
        *,
        long: bool = False,
    ) -> ClientReply:
        """Begins a change, and returns its reply. `now` runs before the reply, and `later` when the delay is over.

        A `long` change is one that moves data on the service.
        """
        pending = self._catalog.pending
        if key in pending:
            raise RefusalError(*request_checks.not_ready(f"The {key} is {pending[key]}. Wait until it is ACTIVE"))
        if self._catalog.regions_being_added(key.keyspace):
            raise RefusalError(*request_checks.not_ready(f"A Region is being added to {key.keyspace}"))
        if len(pending) >= limits.CONCURRENT_DDL:
            raise RefusalError(f"At most {limits.CONCURRENT_DDL} DDL operations can be under way at once", WAIT_FOR_DDL)
        if status == RESTORING and list(pending.values()).count(RESTORING) >= limits.CONCURRENT_RESTORES:
            raise RefusalError(f"At most {limits.CONCURRENT_RESTORES} restores can be under way at once", WAIT_FOR_DDL)
        pending[key] = status
        try:
            if now:
                await now()
        except BaseException:
            del pending[key]
            raise
        if long:
            self._catalog.long_changes.add(key)
        seconds = self._long_seconds if long else self._seconds
        ending = self._delayed.after(seconds, partial(self._end, key, later))
        if not seconds:  # With no delay, a script can run its statements without waiting between them.
            await ending
        return replies.result(ResultKind.SCHEMA_CHANGE, *map(frames.string, filter(None, (_CHANGES[status], *key))))

    async def _end(self, key: ObjectKey, last_step: DdlStep | None) -> None:
        try:
            # The client has had its reply, so after a failure the object simply stays as it was.
            with suppress(IncompleteError):
                if last_step:
                    await last_step()
                await self._catalog.refresh(key.keyspace, finishing=key)
        finally:
            del self._catalog.pending[key]
            self._catalog.long_changes.discard(key)


class SchemaChanges:
    """Carries out each kind of DDL statement."""

    def __init__(
        self, checker: RuleChecker, delayed: DelayedWork, backend: Login, options: Options, date: Callable[[], float]
    ) -> None:
        self._checker, self._catalog, self._backend, self._date = checker, checker.catalog, backend, date
        self._start = StatusTransitions(checker.catalog, delayed, options).start
        self._account = AccountQuotas(checker)
        self._region = options.region

    async def run(self, statement: s.SchemaChange, outline: str) -> ClientReply:
        keyspace = _keyspace_of(statement)
        await self._catalog.refresh(keyspace)
        self._account.add_keyspace(keyspace)
        self._account.check(statement, outline)
        match statement:
            case s.CreateKeyspace(name, options, if_not_exists):
                create = self._ddl_step(rewrite.keyspace_ddl(name, ONE_REPLICA))
                regions.check_own_region(settings := _keyspace_settings(ObjectSettings(), options), self._region)
                save = self._save_step(keyspace_id(name), settings)
                return await self._create(ObjectKey("KEYSPACE", name), if_not_exists, _in_sequence(save, create))
            case s.CreateType(name, fields, if_not_exists):
                key = self._key("TYPE", name, (type for _, type in fields))
                create = self._ddl_step(ddl.create_type(UserType(key.keyspace, key.name, fields)))
                return await self._create(key, if_not_exists, create)
            case s.CreateTable():
                return await self._create_table(statement)
            case s.RestoreTable():
                return await self._restore_table(statement, outline)
            case s.AlterKeyspace():
                return await self._alter_keyspace(statement, outline)
            case s.AlterTable():
                return await self._alter_table(statement, outline)
            case s.DropKeyspace(name, if_exists):
                return await self._drop(ObjectKey("KEYSPACE", name), if_exists, quote_name(name))
            case s.Drop("table" | "type" as kind, name, if_exists):
                keyspace = keyspace if keyspace and if_exists else self._catalog.require_keyspace(keyspace)
                key = ObjectKey(kind.upper(), keyspace, name.name)
                return await self._drop(key, if_exists, qualified(keyspace, name.name))
        raise RefusalError("The rehearsal target does not model this statement", "Try it on the service.")

    async def _create(
        self, key: ObjectKey, if_not_exists: bool, create: DdlStep, status: str = CREATING, later: DdlStep | None = None
    ) -> ClientReply:
        if not (self._catalog.exists(key) or key in self._catalog.pending):
            return await self._start(key, status, create, later)
        if if_not_exists:
            return replies.VOID
        names = frames.string(key.keyspace) + frames.string(key.name)
        fix = "Add IF NOT EXISTS. After a DROP, wait until the old one is gone."
        raise RefusalError(f"The {key} already exists", fix, code=ErrorCode.ALREADY_EXISTS, details=names)

    async def _create_table(self, statement: s.CreateTable) -> ClientReply:
        key = self._key("TABLE", statement.table, (column.type for column in statement.columns))
        if problem := definition_error(statement):
            raise RefusalError(*request_checks.invalid_table(problem))
        table = table_of(statement)
        settings = new_settings(table.options, self._checker.quotas, self._date())
        _check_counters(table, settings)
        return await self._create(key, statement.if_not_exists, partial(self._make_table, key, table, settings))

    async def _make_table(self, key: ObjectKey, table: Table, settings: ObjectSettings) -> None:
        if self._catalog.keyspace_settings[key.keyspace].replication:
            settings = regions.replicated(settings)
        self._account.reserve_capacity(key, settings)
        await self._ddl_step(ddl.create_table(rewrite.target_table(table, key.keyspace)))()
        await self._catalog.refresh(key.keyspace)
        await self._save_step(self._catalog.tables[key.keyspace, key.name].id, settings)()
        await self._catalog.refresh(key.keyspace)

    async def _restore_table(self, statement: s.RestoreTable, outline: str) -> ClientReply:
        await self._catalog.refresh(statement.source.keyspace)
        source, now = self._catalog.usable(statement.source), self._date()
        check_restorable(statement, source.settings, now)
        key = self._key("TABLE", statement.table, (column.type for column in source.table.columns))
        table = replace(source.table, keyspace=key.keyspace, name=key.name)
        self._account.check(parse_statement(ddl.create_table(rewrite.target_table(table, key.keyspace))), outline)
        settings = new_settings(statement.options, self._checker.quotas, now, source.settings)
        copying: asyncio.Task[None]

        async def begin() -> None:
            nonlocal copying
            await self._make_table(key, table, settings)
            copying = asyncio.create_task(copy_rows(self._backend, source.table, table))

        async def end() -> None:
            try:
                await copying
            except RequestError:  # A table that is missing rows must never become ACTIVE.
                await self._ddl_step(f"DROP TABLE {table.cql_name}")()

        return await self._create(key, False, begin, RESTORING, end)

    async def _alter_keyspace(self, statement: s.AlterKeyspace, outline: str) -> ClientReply:
        if statement.if_exists and statement.keyspace not in self._catalog.schema.keyspaces:
            return replies.VOID
        name = self._catalog.require_keyspace(statement.keyspace)
        settings = _keyspace_settings(self._catalog.keyspace_settings[name], statement.options)
        if statement.tags:
            settings = self._tagged(settings, statement.tags, outline)
        tables = [each for each in self._catalog.tables.values() if each.table.keyspace == name]
        added = regions.added_regions(self._catalog.keyspace_settings[name], statement.options, self._region, tables)
        if added and (busy := next((key for key in self._catalog.pending if key.keyspace == name), None)):
            raise RefusalError(*request_checks.not_ready(f"The {busy} is not ACTIVE"))
        if added:
            self._catalog.new_regions[name] = added
        steps = [self._save_step(each.id, regions.replicated(each.settings)) for each in tables if added]
        save = _in_sequence(*steps, self._save_step(keyspace_id(name), settings))
        return await self._start(ObjectKey("KEYSPACE", name), UPDATING, later=save, long=bool(added))

    async def _alter_table(self, statement: s.AlterTable, outline: str) -> ClientReply:
        if statement.if_exists and (statement.table.keyspace, statement.table.name) not in self._catalog.tables:
            return replies.VOID
        entry = self._catalog.usable(statement.table)
        key, alter = ObjectKey("TABLE", entry.table.keyspace, entry.table.name), f"ALTER TABLE {entry.table.cql_name}"
        match statement.change:
            case s.AddColumns(columns):
                self._key("TABLE", statement.table, (column.type for column in columns))
                added = ", ".join(
                    f"{quote_name(each.name)} {each.type}{' STATIC' * (each.kind is ColumnKind.STATIC)}"
                    for each in columns
                )
                return await self._start(key, UPDATING, now=self._ddl_step(f"{alter} ADD ({added})"))
            case s.AddTags() | s.DropTags() as tags:
                settings, kept = self._tagged(entry.settings, tags, outline), {}
            case s.SetOptions(options):
                settings = self._altered(entry, options)
                kept = {name: options[name] for name in ("default_time_to_live", "comment") if name in options}

        async def reserve_capacity() -> None:
            self._account.reserve_capacity(key, settings)

        changes = [self._ddl_step(f"{alter} WITH {name} = {ddl.literal(value)}") for name, value in kept.items()]
        given = statement.change.options if isinstance(statement.change, s.SetOptions) else {}
        warms = "warm_throughput" in given.get("custom_properties", {})
        save = _in_sequence(*changes, self._save_step(entry.id, settings))
        return await self._start(key, UPDATING, reserve_capacity, save, long=warms)

    def _altered(self, entry: TableEntry, options: s.Options) -> ObjectSettings:
        quotas, now = self._checker.quotas, self._date()
        before = altered_settings(
            entry.settings, {"default_time_to_live": entry.table.default_ttl}, quotas, now
        )  # A table that has had a default TTL keeps its TTL setting, even when the default is removed.
        after = altered_settings(before, options, quotas, now)
        _check_counters(entry.table, after)
        if self._catalog.keyspace_settings[entry.table.keyspace].replication:
            regions.check_altered(entry, options, after)
        return after

    def _tagged(self, settings: ObjectSettings, change: s.AddTags | s.DropTags, outline: str) -> ObjectSettings:
        if isinstance(change, s.DropTags):
            return replace(settings, tags={key: tag for key, tag in settings.tags.items() if key not in change.tags})
        tags = {**settings.tags, **change.tags}
        # The limit on tags applies to the old and the new ones together.
        self._account.check(s.AlterKeyspace("any", tags=s.AddTags(tags)), outline)
        return replace(settings, tags=tags)

    async def _drop(self, key: ObjectKey, if_exists: bool, name: str) -> ClientReply:
        if if_exists and (not self._catalog.exists(key) or self._catalog.status(key) == DELETING):
            return replies.VOID
        if not self._catalog.exists(key):
            raise self._catalog.unconfigured(key)
        return await self._start(key, DELETING, later=self._ddl_step(f"DROP {key.kind} IF EXISTS {name}"))

    def _ddl_step(self, cql: str) -> DdlStep:
        return partial(self._catalog.call, partial(self._catalog.store.change, cql))

    def _save_step(self, id: UUID, settings: ObjectSettings) -> DdlStep:
        return partial(self._catalog.call, partial(self._catalog.store.save, id, settings))

    def _key(self, kind: str, name: s.QualifiedName, types: Iterable[CqlType]) -> ObjectKey:
        """Returns an object's key, after checking that its keyspace and the user-defined types in `types` are ready."""
        keyspace = self._catalog.require_keyspace(name.keyspace)
        for label in (label for type in types for label in type.user_types()):
            used = ObjectKey("TYPE", keyspace, label)
            if not self._catalog.exists(used) or self._catalog.status(used) != ACTIVE:
                raise RefusalError(f"Unknown type {keyspace}.{label}", f"Create the type first. {WAIT_FOR_DDL}")
        return ObjectKey(kind, keyspace, name.name)


def _in_sequence(*steps: DdlStep) -> DdlStep:
    async def run() -> None:
        for step in steps:
            await step()

    return run


def _check_counters(table: Table, settings: ObjectSettings) -> None:
    if table.has_counters and settings.is_enabled("ttl"):
        raise RefusalError(*request_checks.COUNTERS_WITH_TTL)


def _keyspace_of(statement: s.SchemaChange) -> str | None:
    if isinstance(statement, s.CreateKeyspace | s.AlterKeyspace | s.DropKeyspace):
        return statement.keyspace
    return next((value.keyspace for value in vars(statement).values() if isinstance(value, s.QualifiedName)), None)


def _keyspace_settings(settings: ObjectSettings, options: s.Options) -> ObjectSettings:
    if inspection.strategy(replication := options.get("replication", {})) == "NetworkTopologyStrategy":
        replication = {
            "class": "org.apache.cassandra.locator.NetworkTopologyStrategy",
            **inspection.data_centres(replication),
        }
        settings = replace(settings, replication=replication)
    return replace(settings, tags=settings.tags | options.get("tags", {}))
