from collections.abc import Iterator

from migrate.cql.schema import Table
from migrate.keyspaces import limits
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "wide-table",
    Severity.WARNING,
    "A table has more regular columns than one statement can write.",
    page="quotas",
    checked="2026-06-02",
)


@RULE.on(Table)
def table(table: Table, _: Context) -> Iterator[Hit]:
    if (count := len(table.regulars)) > (
        limits.COLUMNS_PER_WRITE_WITH_TTL if table.default_ttl else limits.COLUMNS_PER_WRITE
    ):
        yield Hit(
            f"It has {count} regular columns. One statement can write {limits.COLUMNS_PER_WRITE}, "
            f"or {limits.COLUMNS_PER_WRITE_WITH_TTL} with TTL.",
            "Have the application write a full row in several statements, as the copy does.",
        )
