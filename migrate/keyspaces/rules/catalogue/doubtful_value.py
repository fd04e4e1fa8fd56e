from collections.abc import Iterator

from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity
from migrate.keyspaces.usage import DoubtfulRows

RULE = Rule(
    "doubtful-value",
    Severity.WARNING,
    "Rows hold values that the service may refuse or change.",
    page="cql.elements",
    checked="2026-06-02",
)


@RULE.on(DoubtfulRows)
def rows(rows: DoubtfulRows, _: Context) -> Iterator[Hit]:
    if rows.count:
        yield Hit(
            rows.describe("with a value that may not arrive as it is"),
            "Copy as usual: a refused row goes to the rejects file, and `verify` reports a changed one.",
            about=rows.table,
        )
