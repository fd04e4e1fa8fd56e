from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.cql.terms import Element, ListLiteral, columns_in
from migrate.keyspaces.rules import inspection
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "dual-write-order",
    Severity.WARNING,
    "List changes, IF conditions, USING TIMESTAMP, now() and uuid() can leave the two sides of dual writes unequal.",
    page="migration-online-dw",
    checked="2026-06-02",
    once_per_table=True,
)

_FIX = "Migrate the table with `mode: freeze`, or end its dual writes with `verify --repair` while writes are paused."


@RULE.on(s.Write, s.BatchStatement)
def write(statement: s.Write | s.BatchStatement, context: Context) -> Iterator[Hit]:
    if statement.timestamp:
        yield Hit(
            "With `mode: dual_writes`, the copy can overwrite this write if the timestamp that it sets is in the past.",
            _FIX,
        )
    if isinstance(statement, s.BatchStatement):
        return
    if statement.is_conditional:
        yield Hit(
            "With `mode: dual_writes`, the condition can succeed on one side and fail on the other until the row is "
            "copied.",
            _FIX,
        )
    if names := ", ".join(inspection.generated_columns(statement)):
        yield Hit(
            f"With `mode: dual_writes`, each side makes up its own value for {names}, so the rows differ. In a key, "
            "that gives each side a row that the other lacks.",
            "Generate the value in the application, and bind it.",
        )
    if names := ", ".join(dict.fromkeys(_lists_changed(statement, context))):
        yield Hit(f"With `mode: dual_writes`, a change to the list {names} can be lost or doubled by the copy.", _FIX)


def _lists_changed(statement: s.Write, context: Context) -> Iterator[str]:
    table = context.table(statement.table)
    lists = {column.name for column in table.columns if column.type.name == "list"} if table else set()
    if isinstance(statement, s.Delete):
        elements = (columns_in(target)[0] for target in statement.targets if isinstance(target, Element))
        yield from (name for name in elements if name in lists)
    elif isinstance(statement, s.Update):
        for each in statement.assignments:
            is_list = each.column in lists or each.operator == "prepend"
            if each.operator == "=":
                is_changed = is_list and isinstance(each.target, Element)
            else:
                is_changed = is_list or isinstance(each.value, ListLiteral)
            if is_changed:
                yield each.column
