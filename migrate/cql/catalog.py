"""Builds a `Schema` by applying the DDL statements of one or more scripts in order."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import Any

from migrate.cql import statements as s
from migrate.cql.definitions import (
    altered_table,
    altered_type,
    definition_error,
    table_of,
    view_of,
    with_inherited_order,
)
from migrate.cql.schema import (
    PLACEHOLDER_KEYSPACE,
    Function,
    Index,
    Keyspace,
    KeyspaceMember,
    Located,
    Schema,
    ScriptProblem,
    Table,
    Trigger,
    UserType,
    is_system_keyspace,
)
from migrate.cql.script import read_migration, read_script, script_files
from migrate.cql.user_types import UserTypeResolver
from migrate.errors import InputError

_SCYLLA_LOG = "_scylla_cdc_log"  # ScyllaDB makes such a table by itself, and its DESCRIBE then alters it


def load_schema(paths: Iterable[Path], keyspace: str | None = None) -> Schema:
    """Apply files and folders in order, as one session that starts in `keyspace`. A USE also holds in later files."""
    files = script_files(paths)
    items = (item for path in files for item in read_migration(path))
    schema = build_schema(chain([s.Use(keyspace or PLACEHOLDER_KEYSPACE)], items))
    # A failed export would otherwise pass as a schema with nothing wrong in it.
    if not schema.keyspaces and all(problem.is_prose for problem in schema.problems):
        raise InputError(
            f"Found no keyspace, table or type of yours in {', '.join(map(str, files[:3]))}. "
            "Export the schema with `cqlsh -e 'DESCRIBE SCHEMA' > schema.cql`."
        )
    return schema


def parse_schema(text: str, file: str | None = None) -> Schema:
    return build_schema(read_script(text, file))


def build_schema(items: Iterable[s.Statement | ScriptProblem]) -> Schema:
    """Apply the schema changes and ignore reads and writes. What cannot be applied goes into `Schema.problems`."""
    builder = _SchemaBuilder()
    for item in items:
        if isinstance(item, ScriptProblem):
            builder.problems.append(item)
        else:
            builder.apply(item)
    return builder.finish()


class _SchemaBuilder:
    """Applies DDL more leniently than a server, because a script may be given without the scripts that it builds on."""

    def __init__(self) -> None:
        self.problems: list[ScriptProblem] = []
        self._keyspaces: dict[str, Keyspace] = {}
        self._current = PLACEHOLDER_KEYSPACE

    def apply(self, statement: s.Statement) -> None:
        if isinstance(statement, s.Use):
            self._current = statement.keyspace
        elif isinstance(statement, s.Command) and statement.verb == "SOURCE":
            message = "SOURCE is not followed. Give the file that it names as well."
            self.problems.append(ScriptProblem(message, is_prose=True, file=statement.file, line=statement.line))
        elif isinstance(statement, s.SchemaChange):
            try:
                self._change(statement.within(self._current))
            except InputError as error:
                self._record(statement, f"This statement cannot be applied: {error}.")

    def finish(self) -> Schema:
        keyspaces = {name: keyspace for name, keyspace in self._keyspaces.items() if not is_system_keyspace(name)}
        for keyspace in keyspaces.values():
            self._resolve(keyspace)
        return Schema(keyspaces, self.problems)

    def _record(self, where: Located, message: str) -> None:
        self.problems.append(ScriptProblem(message, file=where.file, line=where.line))

    def _change(self, statement: s.SchemaChange) -> None:
        at: dict[str, Any] = {"file": statement.file, "line": statement.line}
        match statement:
            case s.CreateKeyspace(name, options):
                if not (keyspace := self._keyspace(name, statement)).replication:
                    _configure(keyspace, options)
            case s.AlterKeyspace(name, options) if not is_system_keyspace(name):
                _configure(self._keyspace(name, statement), options)
            case s.DropKeyspace(name):
                self._keyspaces.pop(name, None)
            case s.CreateTable(name, if_not_exists=if_not_exists):
                statement = _without_hidden_order(statement)
                _define(self._keyspace(name.keyspace, statement).tables, table_of(statement), if_not_exists)
                if reason := definition_error(statement):
                    raise InputError(reason)
            case s.CreateType(name, fields, if_not_exists):
                keyspace = self._keyspace(name.keyspace, statement)
                _define(keyspace.types, UserType(keyspace.name, name.name, fields, **at), if_not_exists)
            case s.AlterTable(name, change, if_exists):
                if name.name in (tables := self._existing(name).tables):
                    tables[name.name] = altered_table(tables[name.name], change)
                elif not (if_exists or is_system_keyspace(name.keyspace or "") or name.name.endswith(_SCYLLA_LOG)):
                    raise InputError(f"no earlier statement creates the table {str(name)!r}")
            case s.AlterType(name, change, if_exists):
                if name.name in (types := self._existing(name).types):
                    types[name.name] = altered_type(types[name.name], change)
                elif not if_exists:
                    raise InputError(f"no earlier statement creates the type {str(name)!r}")
            case s.CreateIndex(name, table, targets, using):
                keyspace = self._keyspace(table.keyspace, statement)
                _add_index(keyspace, Index(keyspace.name, name or "", table.name, targets, using, **at))
            case s.CreateView(name, if_not_exists=if_not_exists):
                _define(self._keyspace(name.keyspace, statement).views, view_of(statement), if_not_exists)
            case s.CreateFunction(name, arguments, is_aggregate):
                keyspace = self._keyspace(name.keyspace, statement)
                function = Function(keyspace.name, name.name, arguments, **at)
                (keyspace.aggregates if is_aggregate else keyspace.functions)[function.signature] = function
            case s.CreateTrigger(name, table, using):
                keyspace = self._keyspace(table.keyspace, statement)
                keyspace.triggers[table.name, name] = Trigger(keyspace.name, name, table.name, using, **at)
            case s.DropTrigger(name, table):
                self._existing(table).triggers.pop((table.name, name), None)
            case s.Drop(name=name):
                _drop(self._existing(name), statement)

    def _keyspace(self, name: str | None, mention: Located) -> Keyspace:
        """Return a keyspace, and create it at its first mention, because many scripts have no CREATE KEYSPACE."""
        name = name or self._current
        return self._keyspaces.setdefault(name, Keyspace(name, file=mention.file, line=mention.line))

    def _existing(self, name: s.QualifiedName) -> Keyspace:
        return self._keyspaces.get(name.keyspace or self._current) or Keyspace("")

    def _resolve(self, keyspace: Keyspace) -> None:
        """Link user types to their definitions. This runs last, so that columns see the result of every ALTER TYPE."""
        resolver = UserTypeResolver(dict(keyspace.types))

        def resolve_each(members: dict[str, Any], resolve: Callable[[Any], Any]) -> None:
            for name, member in members.items():
                try:
                    members[name] = resolve(member)
                except InputError as error:
                    self._record(member, f"{member.full_name!r} cannot be defined: {error}.")

        resolve_each(keyspace.types, resolver.user_type)
        resolve_each(keyspace.tables, resolver.table)
        resolve_each(keyspace.views, lambda view: with_inherited_order(view, keyspace.tables.get(view.table)))


def _without_hidden_order(statement: s.CreateTable) -> s.CreateTable:
    """DESCRIBE orders a compact table that has no clustering key by a hidden column, which it does not declare."""
    if statement.properties.compact_storage and not any(key.clustering for key in statement.keys):
        return replace(statement, properties=replace(statement.properties, order=()))
    return statement


def _configure(keyspace: Keyspace, options: s.Options) -> None:
    keyspace.replication = options.get("replication", keyspace.replication)
    keyspace.durable_writes = str(options.get("durable_writes", keyspace.durable_writes)).lower() != "false"


def _define(members: dict[str, Any], member: Table | KeyspaceMember, if_not_exists: bool) -> None:
    """Add a definition. As on a server the first one stands, and an identical second one is not an error."""
    first = members.setdefault(member.name, member)
    if first != member and not if_not_exists:
        raise InputError(f"{member.full_name!r} already exists with another definition, which was kept")


def _add_index(keyspace: Keyspace, index: Index) -> None:
    if index.name:
        keyspace.indexes.setdefault(index.name, index)
        return
    # Named as Cassandra would name it, so that a later DROP INDEX finds it.
    stem = re.sub(
        r"\W", "", "_".join([index.table, *(target.column for target in index.targets[:1]), "idx"]), flags=re.ASCII
    )
    for number in count():
        named = replace(index, name=f"{stem}_{number}" if number else stem)
        if keyspace.indexes.setdefault(named.name, named) == named:
            return


def _drop(keyspace: Keyspace, statement: s.Drop) -> None:
    name = statement.name.name
    match statement.kind:
        case "table" if keyspace.tables.pop(name, None):
            keyspace.indexes = {key: index for key, index in keyspace.indexes.items() if index.table != name}
            keyspace.views = {key: view for key, view in keyspace.views.items() if view.table != name}
            keyspace.triggers = {key: trigger for key, trigger in keyspace.triggers.items() if trigger.table != name}
        case "type":
            keyspace.types.pop(name, None)
        case "index":
            keyspace.indexes.pop(name, None)
        case "view":
            keyspace.views.pop(name, None)
        case "function" | "aggregate":
            functions = keyspace.functions if statement.kind == "function" else keyspace.aggregates
            if statement.arguments is not None:
                functions.pop(Function(keyspace.name, name, statement.arguments).signature, None)
            else:
                for signature in [key for key, function in functions.items() if function.name == name]:
                    del functions[signature]
