from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.cql.schema import Keyspace
from migrate.keyspaces.rewrite import tuning_options
from migrate.keyspaces.rules import inspection
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "table-options",
    Severity.INFO,
    "Options for compaction, compression, caching and repair are dropped, because Keyspaces manages storage itself.",
    page="cql.ddl.table",
    checked="2026-06-02",
    once_per_table=True,
)


@RULE.on(Keyspace)
def keyspace(keyspace: Keyspace, _: Context) -> Iterator[Hit]:
    if names := tuning_options(table.options for table in keyspace.tables.values()):
        yield Hit(f"These table options are not carried over: {', '.join(names)}.", "Nothing to change.")


@RULE.on(s.CreateTable, s.AlterTable)
def change(statement: s.Statement, _: Context) -> Iterator[Hit]:
    if names := tuning_options([inspection.options_set(statement)]):
        yield Hit(f"Keyspaces ignores, or does not document, these options: {', '.join(names)}.", "Remove them.")
