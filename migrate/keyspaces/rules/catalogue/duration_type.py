from collections.abc import Iterator

from migrate.cql.schema import Table
from migrate.keyspaces.rules import fixes, shapes
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "duration-type",
    Severity.WARNING,
    "The duration type is missing from the service's list of types, though it may work.",
    page="cql.elements",
    checked="2026-06-02",
)


@RULE.on(Table)
def table(table: Table, _: Context) -> Iterator[Hit]:
    if found := shapes.members_holding(table, {"duration"}):
        advice = "Try creating the table on Keyspaces. If it is refused, have the application store text."
        message = f"AWS does not list duration as a supported type: {shapes.listed(found)}."
        yield Hit(message, fixes.leave_out(table, found, advice))
