from collections.abc import Iterator

from migrate.cql.schema import Table
from migrate.keyspaces.rewrite import has_cdc
from migrate.keyspaces.rules import fixes
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "change-capture",
    Severity.WARNING,
    "On Keyspaces, cdc = true starts a billed stream instead of keeping commit logs.",
    page="cdc",
    checked="2026-06-02",
)


@RULE.on(Table)
def table(table: Table, _: Context) -> Iterator[Hit]:
    if has_cdc(table.options):
        yield Hit(
            "On Keyspaces, cdc starts a billed stream with its own API, which today's consumers cannot read.",
            fixes.cql(
                "The table is created without it. Turn it on after the copy, or every copied row enters the stream:",
                f"ALTER TABLE {table.cql_name} WITH cdc = true;",
            ),
        )
