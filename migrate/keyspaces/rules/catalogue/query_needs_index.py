from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.cql.schema import Table
from migrate.keyspaces.rules import shapes
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "query-needs-index",
    Severity.BLOCKER,
    "The query depends on an index or a materialized view.",
    page="cassandra-apis",
    checked="2026-06-02",
)


@RULE.on(s.Select)
def select(statement: s.Select, context: Context) -> Iterator[Hit]:
    keyspace, name = context.home(statement.table), statement.table.name
    if view := keyspace.views.get(name):
        yield Hit(
            f"It reads a materialized view of {view.table}.",
            "Replace the view with a table that the application writes.",
        )
    table = keyspace.tables.get(name)
    if table is None or statement.allow_filtering:
        return
    needed = _beyond_key(statement, table)
    for index in keyspace.indexes.values():
        if index.table == name and any(target.column in needed for target in index.targets):
            yield Hit(
                f"It needs the index {index.name}.",
                "Read a lookup table instead. ALLOW FILTERING also works, but pays for every row that it examines.",
            )


def _beyond_key(statement: s.Select, table: Table) -> set[str]:
    """The columns that the query searches by, apart from those that the primary key serves."""
    searched = {name for relation in statement.where if not relation.is_token for name in relation.columns}
    searched |= {order.column for order in statement.order_by if order.nearest_to}
    exact, ranged = shapes.restricted(statement.where), shapes.restricted(statement.where, shapes.INEQUALITIES)
    served = {column.name for column in table.partition_key}
    if not served <= exact:
        return searched
    for column in table.clustering_key:
        if column.name in exact | ranged:
            served.add(column.name)
        if column.name not in exact:
            break
    return searched - served
