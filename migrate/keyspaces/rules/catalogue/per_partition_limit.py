from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.keyspaces.rules.rule import INVALID, Context, Hit, Rule, Severity

RULE = Rule(
    "per-partition-limit",
    Severity.BLOCKER,
    "Keyspaces has no PER PARTITION LIMIT.",
    page="cql.dml.select",
    checked="2026-06-02",
    error_code=INVALID,
)


@RULE.on(s.Select)
def select(statement: s.Select, _: Context) -> Iterator[Hit]:
    if statement.per_partition_limit:
        yield Hit("PER PARTITION LIMIT is not supported.", "Query each partition on its own, with LIMIT.")
