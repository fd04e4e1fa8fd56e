"""Give the table, or some of its columns, another name."""

from collections import Counter
from dataclasses import replace

from migrate.cql.batch import Batch
from migrate.cql.schema import Table
from migrate.plan.transform import Transform, require_columns


class Rename(Transform):
    table: str | None = None
    columns: dict[str, str] = {}  # noqa: RUF012

    def schema_for(self, table: Table) -> Table:
        require_columns(table, self.columns)
        columns = tuple(replace(column, name=self.columns.get(column.name, column.name)) for column in table.columns)
        name, count = Counter(column.name for column in columns).most_common(1)[0]
        if count > 1:
            raise ValueError(f"{count} columns would be called {name}. Choose another name.")
        if "" in (self.table, *self.columns.values()):
            raise ValueError("a new name is empty. Give one, or remove the entry.")
        return replace(table, name=self.table or table.name, columns=columns)

    def apply(self, batch: Batch, table: Table) -> Batch:
        return batch.project(table, self.columns)

    def origin(self, column: str) -> str:
        return next((old for old, new in self.columns.items() if new == column), column)
