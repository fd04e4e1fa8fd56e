from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.keyspaces.rules import fixes
from migrate.keyspaces.rules.rule import INVALID, Context, Hit, Rule, Severity

RULE = Rule(
    "truncate",
    Severity.BLOCKER,
    "Keyspaces has no TRUNCATE.",
    page="cassandra-apis",
    checked="2026-06-02",
    error_code=INVALID,
)


@RULE.on(s.Truncate)
def truncate(statement: s.Truncate, _: Context) -> Iterator[Hit]:
    advice = "Drop the table, wait until it is gone, create it again, and wait until it is ACTIVE."
    yield Hit("TRUNCATE is not supported.", fixes.cql(advice, f"DROP TABLE {statement.table.cql};"))
