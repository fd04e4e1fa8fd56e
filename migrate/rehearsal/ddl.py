"""Asynchronous DDL. A statement is answered at once, and its object is ready some time later.

What Cassandra has to judge, such as a new table, goes to the backend before the answer and stays out of use until
the time is up. The rest, such as a drop, goes at the end.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

from migrate.cql import ddl
from migrate.cql import statements as s
from migrate.cql.quoting import qualified, quote_name
from migrate.cql.schema import Kind, Schema, UserType
from migrate.cql.tables import definition_fault, table_of
from migrate.cql.types import CqlType
from migrate.errors import IncompleteError
from migrate.keyspaces import limits, rewrite
from migrate.keyspaces.rules.shapes import whole_number
from migrate.rehearsal import replies
from migrate.rehearsal.catalog import ACTIVE, CREATING, DELETING, UPDATING, Catalog, Key, TableState
from migrate.rehearsal.replies import RefusalError, Reply
from migrate.rehearsal.statements import check_rules
from migrate.rehearsal.store import ONE_COPY, Properties
from migrate.wire import frames
from migrate.wire.messages import ErrorCode, ResultKind

_CHANGES = {CREATING: "CREATED", UPDATING: "UPDATED", DELETING: "DROPPED"}
_FINISH_SECONDS = 10

Step = Callable[[], Awaitable[None]]


class SchemaChanges:
    def __init__(self, catalog: Catalog, seconds: float) -> None:
        self._catalog = catalog
        self._seconds = seconds
        self._stopping = asyncio.Event()
        self._endings: set[asyncio.Task[None]] = set()

    async def run(self, statement: s.SchemaChange) -> Reply:
        keyspace = _keyspace_of(statement)
        await self._catalog.refresh(keyspace)
        # The backend may hold other people's keyspaces, which should not count towards this account's quotas.
        own = {name: each for name, each in self._catalog.schema.keyspaces.items() if name == keyspace}
        check_rules(statement, Schema(own))
        match statement:
            case s.CreateKeyspace(name, _, if_not_exists):
                create = self._sends(rewrite.keyspace_ddl(name, ONE_COPY))
                return await self._create(Key("KEYSPACE", name), if_not_exists, create)
            case s.CreateType(name, fields, if_not_exists):
                key = self._key("TYPE", name, (type for _, type in fields))
                create = self._sends(ddl.create_type(UserType(key.keyspace, key.name, fields)))
                return await self._create(key, if_not_exists, create)
            case s.CreateTable():
                return await self._create_table(statement)
            case s.AlterKeyspace(name):
                return await self._start(Key("KEYSPACE", self._catalog.require_keyspace(name)), UPDATING)
            case s.AlterTable():
                return await self._alter_table(statement)
            case s.DropKeyspace(name, if_exists):
                return await self._drop(Key("KEYSPACE", name), if_exists, quote_name(name))
            case s.Drop("table" | "type" as kind, name, if_exists):
                keyspace = keyspace if keyspace and if_exists else self._catalog.require_keyspace(keyspace)
                key = Key(kind.upper(), keyspace, name.name)
                return await self._drop(key, if_exists, qualified(keyspace, name.name))
        raise RefusalError("The rehearsal target does not model this statement")

    async def finish(self) -> None:
        """End the waits now, so that what was accepted is on the backend when the proxy stops."""
        self._stopping.set()
        if self._endings:
            await asyncio.wait(self._endings, timeout=_FINISH_SECONDS)

    async def _create(self, key: Key, if_not_exists: bool, create: Step) -> Reply:
        if not (self._exists(key) or key in self._catalog.pending):
            return await self._start(key, CREATING, now=create)
        if if_not_exists:
            return replies.VOID
        names = frames.string(key.keyspace) + frames.string(key.name)
        raise RefusalError(f"The {_spelled(key)} already exists", ErrorCode.ALREADY_EXISTS, names)

    async def _create_table(self, statement: s.CreateTable) -> Reply:
        key = self._key("TABLE", statement.table, (column.type for column in statement.columns))
        if fault := definition_fault(statement):
            raise RefusalError(f"The table cannot be created: {fault}")
        table = table_of(statement)
        properties = _properties(table.options)

        async def create() -> None:
            await self._sends(ddl.create_table(rewrite.target_table(table, key.keyspace)))()
            if properties:
                await self._catalog.refresh(key.keyspace)
                await self._save(self._catalog.tables[key.keyspace, key.name], properties)

        return await self._create(key, statement.if_not_exists, create)

    async def _alter_table(self, statement: s.AlterTable) -> Reply:
        if statement.if_exists and (statement.table.keyspace, statement.table.name) not in self._catalog.tables:
            return replies.VOID
        state = self._catalog.usable(statement.table)
        key, alter = Key("TABLE", state.table.keyspace, state.table.name), f"ALTER TABLE {state.table.cql_name}"
        match statement.change:
            case s.AddColumns(columns):
                self._key("TABLE", statement.table, (column.type for column in columns))
                added = ", ".join(
                    f"{quote_name(each.name)} {each.type}{' STATIC' * (each.kind is Kind.STATIC)}" for each in columns
                )
                return await self._start(key, UPDATING, now=self._sends(f"{alter} ADD ({added})"))
            case s.SetOptions(options):
                properties = _changed(state, _properties(options))
                if "default_time_to_live" in options and state.table.has_counters:
                    raise RefusalError("A table with counters cannot have a default_time_to_live")

                async def set_options() -> None:
                    for name in {"default_time_to_live", "comment"}.intersection(options):
                        await self._sends(f"{alter} WITH {name} = {ddl.literal(options[name])}")()
                    await self._save(state, properties)

                return await self._start(key, UPDATING, later=set_options)
        return await self._start(key, UPDATING)  # tags, which are not kept

    async def _drop(self, key: Key, if_exists: bool, name: str) -> Reply:
        if if_exists and (not self._exists(key) or self._catalog.status(key) == DELETING):
            return replies.VOID
        if not self._exists(key):
            raise RefusalError(f"unconfigured {_spelled(key)}")
        return await self._start(key, DELETING, later=self._sends(f"DROP {key.kind} IF EXISTS {name}"))

    async def _start(self, key: Key, status: str, now: Step | None = None, later: Step | None = None) -> Reply:
        pending = self._catalog.pending
        if key in pending:
            raise RefusalError(f"The {_spelled(key)} is {pending[key]}. Wait until it is ACTIVE")
        if len(pending) >= limits.CONCURRENT_DDL:
            raise RefusalError(f"At most {limits.CONCURRENT_DDL} DDL operations can be under way at once")
        pending[key] = status
        try:
            if now:
                await now()
        except BaseException:
            del pending[key]
            raise
        ending = asyncio.create_task(self._end(key, later))
        self._endings.add(ending)
        ending.add_done_callback(self._endings.discard)
        if not self._seconds:  # so that a script with no waits in it can be run
            await ending
        return replies.result(ResultKind.SCHEMA_CHANGE, *map(frames.string, filter(None, (_CHANGES[status], *key))))

    async def _end(self, key: Key, last_step: Step | None) -> None:
        catalog = self._catalog
        with suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), self._seconds)
        try:
            with suppress(IncompleteError):  # the object stays as it was, which is all that a client could be told
                if last_step:
                    await last_step()
                await catalog.refresh(key.keyspace, finishing=key)
        finally:
            del catalog.pending[key]

    def _sends(self, cql: str) -> Step:
        return partial(self._catalog.call, partial(self._catalog.store.change, cql))

    async def _save(self, state: TableState, properties: Properties) -> None:
        await self._catalog.call(partial(self._catalog.store.save, state.id, properties))

    def _key(self, kind: str, name: s.Name, types: Iterable[CqlType]) -> Key:
        """The key of an object whose keyspace, and the user types that it names, are ready."""
        keyspace = self._catalog.require_keyspace(name.keyspace)
        for label in (label for type in types for label in type.user_types()):
            used = Key("TYPE", keyspace, label)
            if not self._exists(used) or self._catalog.status(used) != ACTIVE:
                raise RefusalError(f"Unknown type {keyspace}.{label}")
        return Key(kind, keyspace, name.name)

    def _exists(self, key: Key) -> bool:
        keyspace = self._catalog.schema.keyspaces.get(key.keyspace)
        if keyspace is None or key.kind == "KEYSPACE":
            return keyspace is not None
        return key.name in (keyspace.types if key.kind == "TYPE" else keyspace.tables)


def _keyspace_of(statement: s.SchemaChange) -> str | None:
    if isinstance(statement, s.CreateKeyspace | s.AlterKeyspace | s.DropKeyspace):
        return statement.keyspace
    return next((value.keyspace for value in vars(statement).values() if isinstance(value, s.Name)), None)


def _spelled(key: Key) -> str:
    return f"{key.kind.lower()} {key.keyspace}.{key.name}".removesuffix(".")


def _properties(options: s.Options) -> Properties:
    if (whole_number(options.get("default_time_to_live", 0)) or 0) < 0:
        raise RefusalError("default_time_to_live cannot be negative")
    given: Mapping[str, Mapping[str, object]] = options.get("custom_properties", {})
    properties = {name: {key: str(value) for key, value in settings.items()} for name, settings in given.items()}
    for key, value in properties.get("warm_throughput", {}).items():
        if (whole_number(value) or 0) < 1:
            raise RefusalError(f"The {key} of warm_throughput must be a positive whole number")
    return properties


def _changed(state: TableState, changes: Properties) -> Properties:
    """A table keeps two things whatever is changed: TTL once it is on, and the rates that it has been able to take."""
    warm = {f"{side}_units_per_second": str(state.warm_units(side)) for side in ("read", "write")}
    ttl = {"ttl": {"status": "enabled"}} if state.ttl_enabled else {}
    return state.properties | changes | ttl | {"warm_throughput": warm | changes.get("warm_throughput", {})}
