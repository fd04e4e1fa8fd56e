from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.cql.schema import Table
from migrate.keyspaces.rules import fixes
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "ttl-setting",
    Severity.INFO,
    "TTL must be turned on for each table that uses it. It costs extra, and can never be turned off.",
    page="TTL",
    checked="2026-06-02",
    once_per_table=True,
)


@RULE.on(Table)
def table(table: Table, _: Context) -> Iterator[Hit]:
    if table.default_ttl > 0:
        yield Hit(
            f"Its default TTL of {table.default_ttl:,} seconds turns TTL on permanently. That makes rows larger, and "
            "each expired row is billed as a delete.",
            "Nothing to change: the default TTL is carried over, and so is each TTL that the source can report.",
        )


@RULE.on(s.Write)
def write(statement: s.Write, context: Context) -> Iterator[Hit]:
    table = context.table(statement.table)
    if statement.ttl and not (table and table.default_ttl):
        advice = "`enable_ttl: true` in the playbook does this, and the playbook that `assess` suggests has it."
        fix = fixes.cql(advice, fixes.enable(statement.table, "ttl"))
        yield Hit("USING TTL fails unless TTL is turned on for the table.", fix)
