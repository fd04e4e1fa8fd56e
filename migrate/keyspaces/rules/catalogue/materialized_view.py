from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.cql.schema import Column, Kind, Table, View
from migrate.cql.tables import view_of
from migrate.keyspaces.rules import fixes, shapes
from migrate.keyspaces.rules.rule import INVALID, Context, Hit, Rule, Severity

RULE = Rule(
    "materialized-view",
    Severity.BLOCKER,
    "Keyspaces has no materialized views.",
    page="cassandra-apis",
    checked="2026-06-02",
    error_code=INVALID,
)

_ADVICE = "Make it a table, and have the application write it beside the base table, in one logged batch."


@RULE.on(View)
def view(view: View, context: Context) -> Iterator[Hit]:
    message = f"This view of {view.table} is not carried over, and queries that read it will fail."
    yield Hit(message, _fix(view, context))


@RULE.on(s.CreateView)
def create(statement: s.CreateView, context: Context) -> Iterator[Hit]:
    yield Hit("CREATE MATERIALIZED VIEW is not supported.", _fix(view_of(statement), context))


@RULE.on(s.AlterView, s.Drop)
def change(statement: s.AlterView | s.Drop, _: Context) -> Iterator[Hit]:
    if isinstance(statement, s.AlterView) or statement.kind == "view":
        yield Hit("Materialized views are not supported.", "Remove the statement.")


def _fix(view: View, context: Context) -> str:
    table = context.keyspace(view.keyspace).tables.get(view.table)
    types = dict(shapes.members(table)) if table else {}
    kinds = dict.fromkeys(view.partition_key, Kind.PARTITION) | dict.fromkeys(view.clustering_key, Kind.CLUSTERING)
    names = dict.fromkeys([*kinds, *(view.selected or types)])
    if table is None or not names.keys() <= types.keys():
        return _ADVICE
    columns = tuple(Column(name, types[name], kinds.get(name, Kind.REGULAR), name in view.descending) for name in names)
    return fixes.new_table(_ADVICE, Table(view.keyspace, view.name, columns, table.options))
