"""Finds the definition of a statement's table: in the user's schema, or else in the DDL among the audited files."""

from collections.abc import Iterable

from migrate.assess.audit.placeholders import UNRESOLVED
from migrate.cql import statements as s
from migrate.cql.catalog import build_schema
from migrate.cql.schema import PLACEHOLDER_KEYSPACE, Schema
from migrate.keyspaces.rules import Context


class Schemas:
    def __init__(self, given: Schema | None, changes: Iterable[s.SchemaChange] = ()) -> None:
        changes = list(changes)
        # A script that cleans up after itself leaves nothing behind, so the last resort is what it ever created.
        created = (each for each in changes if not isinstance(each, s.Drop | s.DropKeyspace))
        self._schemas = [*filter(None, [given]), build_schema(changes), build_schema(created)]

    def holding(self, name: s.Name) -> Schema | None:
        for schema in self._schemas:
            if name.keyspace and name.keyspace not in schema.keyspaces and PLACEHOLDER_KEYSPACE in schema.keyspaces:
                schema = Schema({**schema.keyspaces, name.keyspace: schema.keyspaces[PLACEHOLDER_KEYSPACE]})
            home = Context(schema).home(name)
            if name.name != UNRESOLVED and (name.name in home.tables or name.name in home.views):
                return schema
        return None

    def for_statement(self, statement: s.Statement) -> Schema | None:
        """None where a schema would mislead: for DDL, which is already in it, and for a WHERE that is not all known."""
        members = statement.statements if isinstance(statement, s.Batch) else (statement,)
        if any(UNRESOLVED in part.columns for each in members for part in getattr(each, "where", ())):
            return None
        on_a_table = s.Select | s.Write | s.Truncate | s.CreateIndex | s.CreateView
        names = (each.table for each in members if isinstance(each, on_a_table))
        return next(filter(None, map(self.holding, names)), None)
