"""Notices that the source's schema is no longer the one that a migration has planned."""

from contextlib import suppress

from migrate.cluster.dropped_columns import column_drops
from migrate.cluster.inventory import inventory, table_ids
from migrate.errors import IncompleteError, InputError, MigrateError, PausedError
from migrate.steps.context import Migration


class SchemaWatch:
    """A table or a column that is dropped and made again looks the same, so table ids and drops are compared too."""

    def __init__(self, migration: Migration) -> None:
        self._source, self._planned = migration.source, migration.keyspace
        self._ids = table_ids(self._source, self._planned.name)
        self.drops = column_drops(self._source, self._planned.name)
        self._version: object = None

    def has_changed(self) -> bool:
        source, name = self._source, self._planned.name
        now = inventory(source, name).keyspaces[name].tables, table_ids(source, name), column_drops(source, name)
        return now != (self._planned.tables, self._ids, self.drops)

    def change(self) -> str | None:
        """Describes the change, if any. It is cheap to repeat, since it reads the schema only at a new version."""
        (row,) = self._source.query("SELECT schema_version FROM system.local")
        if row["schema_version"] != self._version:
            if self.has_changed():
                return f"the schema of {self._planned.name} has changed on the source"
            self._version = row["schema_version"]
        return None

    def explains(self, error: MigrateError) -> bool:
        """Whether the error may come from such a change, and so be gone once the tables are planned again."""
        with suppress(MigrateError):
            is_failure = isinstance(error, InputError | IncompleteError) and not isinstance(error, PausedError)
            return is_failure and self.has_changed()
        return False
