from collections.abc import Iterator

from migrate.cql.schema import Table
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "counter-table",
    Severity.WARNING,
    "Counters cannot be retried safely, and can be copied exactly only while nothing writes them.",
    page="functional-differences",
    checked="2026-06-02",
)


@RULE.on(Table)
def table(table: Table, _: Context) -> Iterator[Hit]:
    if table.has_counters:
        yield Hit(
            "An increment that times out may have counted, and Keyspaces reports throttling as a timeout.",
            "Do not retry increments, and stop the writers of this table for the last pass before the cut-over.",
        )
