"""Leave columns behind."""

from dataclasses import replace

from migrate.cql.batch import Batch
from migrate.cql.schema import Table
from migrate.plan.transform import Transform, require_columns


class Drop(Transform):
    columns: tuple[str, ...]

    def schema_for(self, table: Table) -> Table:
        require_columns(table, self.columns)
        if keys := [column.name for column in table.primary_key if column.name in self.columns]:
            raise ValueError(f"{keys[0]} is in the primary key, so rows would merge without it. Keep it.")
        kept = replace(table, columns=tuple(column for column in table.columns if column.name not in self.columns))
        if table.has_counters and not kept.has_counters:
            raise ValueError("a counter table has no rows without its counters. Skip the table instead.")
        return kept

    def apply(self, batch: Batch, table: Table) -> Batch:
        return batch.project(table, {})
