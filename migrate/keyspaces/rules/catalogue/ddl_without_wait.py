from collections.abc import Iterator

from migrate.cql.quoting import quote_text
from migrate.keyspaces.rules import fixes
from migrate.keyspaces.rules.application import EarlyUse
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "ddl-without-wait",
    Severity.WARNING,
    "DDL returns before it takes effect, so a read or write straight after it can fail.",
    page="tables-create",
    checked="2026-06-02",
)


@RULE.on(EarlyUse)
def early_use(use: EarlyUse, _: Context) -> Iterator[Hit]:
    keyspace = quote_text(use.table.keyspace) if use.table.keyspace else "?"
    yield Hit(
        f"The DDL on line {use.changed_on_line} is asynchronous, and nothing waits for the table to be ACTIVE.",
        fixes.cql(
            "Before using the table, repeat this until it answers ACTIVE:",
            "SELECT status FROM system_schema_mcs.tables "
            f"WHERE keyspace_name = {keyspace} AND table_name = {quote_text(use.table.name)};",
        ),
    )
