from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.keyspaces.rules.rule import INVALID, Context, Hit, Rule, Severity

RULE = Rule(
    "in-write",
    Severity.BLOCKER,
    "An UPDATE or DELETE with IN fails, because Keyspaces supports IN only in SELECT.",
    page="in.select",
    checked="2026-06-02",
    error_code=INVALID,
)


@RULE.on(s.Update, s.Delete)
def write(statement: s.Write, _: Context) -> Iterator[Hit]:
    if any(relation.operator == "IN" for relation in statement.where):
        yield Hit("IN is not supported in UPDATE or DELETE.", "Send one statement for each key.")
    if any(relation.operator == "IN" for relation in statement.conditions):
        yield Hit(
            "IN is not supported in the condition of an UPDATE or DELETE.",
            "Test for one value with =. If the condition fails, the reply has the row's value, so try again with that.",
        )
