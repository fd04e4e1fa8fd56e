from collections.abc import Iterator

from migrate.cql.schema import Table
from migrate.keyspaces.rules import fixes
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "column-mask",
    Severity.WARNING,
    "Keyspaces has no dynamic data masking.",
    page="cql.ddl.table",
    checked="2026-06-02",
)


@RULE.on(Table)
def table(table: Table, _: Context) -> Iterator[Hit]:
    if masked := [column.name for column in table.columns if column.masked]:
        advice = "Mask the values in the application. Copy as a role with UNMASK, or the masks are what is copied."
        yield Hit(
            f"Whoever can read the table on Keyspaces will see {', '.join(masked)} unmasked.",
            fixes.leave_out(table, masked, advice),
        )
