import re
from collections.abc import Iterator
from dataclasses import replace

from migrate.cql import statements as s
from migrate.cql.schema import (
    Column,
    Index,
    IndexTarget,
    Kind,
    Table,
)
from migrate.cql.types import CqlType
from migrate.keyspaces.rules import fixes, shapes
from migrate.keyspaces.rules.rule import INVALID, Context, Hit, Rule, Severity

RULE = Rule(
    "secondary-index",
    Severity.BLOCKER,
    "Keyspaces has no indexes of any kind.",
    page="cassandra-apis",
    checked="2026-06-02",
    error_code=INVALID,
)

_SEARCH = "Keep the data in Keyspaces, and send its changes to a search service such as Amazon OpenSearch Service."
_LOOKUP = "Write this lookup table beside the base table, in one logged batch, and read it to find the keys."


@RULE.on(Index)
def index(index: Index, context: Context) -> Iterator[Hit]:
    columns = ", ".join(target.column for target in index.targets)
    yield Hit(
        f"The index on {index.table} ({columns}) is not carried over, and queries that need it will fail.",
        _fix(context.keyspace(index.keyspace).tables.get(index.table), index.targets, index.using),
    )


@RULE.on(s.CreateIndex)
def create(statement: s.CreateIndex, context: Context) -> Iterator[Hit]:
    yield Hit(
        "CREATE INDEX is not supported.", _fix(context.table(statement.table), statement.targets, statement.using)
    )


@RULE.on(s.Drop)
def drop(statement: s.Drop, _: Context) -> Iterator[Hit]:
    if statement.kind == "index":
        yield Hit("DROP INDEX is not supported.", "Remove the statement.")


def _fix(table: Table | None, targets: tuple[IndexTarget, ...], using: str) -> str:
    if not targets or re.search("solr|lucene|elassandra", using, re.IGNORECASE):
        return _SEARCH
    types = dict(shapes.members(table)) if table else {}
    if table is None or not table.partition_key or any(target.column not in types for target in targets):
        return "Keep a lookup table whose partition key is the indexed column, and write it beside the base table."
    if any(part.name in ("vector", "duration") for target in targets for part in types[target.column].walk()):
        return _SEARCH
    key = {name: kind for target in targets for name, kind in _indexed(target, types[target.column]).items()}
    columns = [Column(name, kind, Kind.PARTITION) for name, kind in key.items()]
    columns += [replace(column, kind=Kind.CLUSTERING) for column in table.primary_key if column.name not in key]
    advice = f"{_LOOKUP} It serves equality only; ranges and LIKE need a search service." if using else _LOOKUP
    return fixes.new_table(
        advice, Table(table.keyspace, f"{table.name}_by_{'_'.join(key)}", tuple(columns), table.options)
    )


def _indexed(target: IndexTarget, kind: CqlType) -> dict[str, CqlType]:
    """What a query looks for: the column's value, or a part of a collection."""
    if not kind.is_collection or kind.frozen:
        return {target.column: kind}
    keys, values = {f"{target.column}_key": kind.args[0]}, {f"{target.column}_value": kind.args[-1]}
    if kind.name == "map" and target.part in ("keys", "entries"):
        return keys if target.part == "keys" else keys | values
    return values
