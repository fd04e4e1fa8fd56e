from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.cql.terms import Element, ListLiteral, Literal, columns_in
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "unsafe-retry",
    Severity.WARNING,
    "Counter increments and some list changes are applied twice if the driver retries them after a timeout.",
    page="functional-differences",
    checked="2026-06-02",
    folds_into="dual-write-order",
)


@RULE.on(s.Update, s.Delete)
def write(statement: s.Update | s.Delete, context: Context) -> Iterator[Hit]:
    table = context.table(statement.table)
    kinds = {column.name: column.type.name for column in table.columns} if table else {}
    if isinstance(statement, s.Update):
        names = [each.column for each in statement.assignments if _repeats(each, kinds.get(each.column))]
    else:
        elements = [columns_in(target)[0] for target in statement.targets if isinstance(target, Element)]
        names = [name for name in elements if kinds.get(name) == "list"]
    if names:
        yield Hit(
            f"A retry can change {', '.join(names)} twice. Keyspaces reports a throttled request as a timeout, which "
            "drivers may retry.",
            "Mark the statement as not idempotent. In place of a list, use a set or a map, or write the whole list.",
        )


def _repeats(assignment: s.Assignment, kind: str | None) -> bool:
    """Whether a retry applies the assignment twice. If the column's type is unknown, it is inferred from a literal."""
    value = assignment.value
    if kind is None and isinstance(value, ListLiteral | Literal):
        kind = "list" if isinstance(value, ListLiteral) else "counter"
    if assignment.operator == "+=":
        return kind in ("counter", "list")
    return assignment.operator == "prepend" or (assignment.operator == "-=" and kind == "counter")
