from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.keyspaces.rules import inspection
from migrate.keyspaces.rules.rule import INVALID, Context, Hit, Rule, Severity

RULE = Rule(
    "aggregate",
    Severity.BLOCKER,
    "Queries with COUNT, SUM, AVG, MIN or MAX fail, because Keyspaces has no aggregate functions.",
    page="cassandra-apis",
    checked="2026-06-02",
    error_code=INVALID,
)


@RULE.on(s.Select)
def select(statement: s.Select, _: Context) -> Iterator[Hit]:
    names = list(dict.fromkeys(call.name for call in inspection.calls(statement) if call.name in inspection.AGGREGATES))
    if names:
        yield Hit(
            f"{', '.join(names).upper()} {'are' if names[1:] else 'is'} not supported.",
            "Page through the rows and add them up in the application, or keep a running total in a table.",
            error_text=f"{names[0]} is not yet supported.",
        )
