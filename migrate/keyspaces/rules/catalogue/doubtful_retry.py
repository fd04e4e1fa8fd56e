from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.cql.terms import Marker
from migrate.keyspaces.rules import inspection
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "doubtful-retry",
    Severity.WARNING,
    "Retrying this write after a timeout may write a second row, apply a change twice or report a false failure.",
    page="functional-differences",
    checked="2026-06-02",
    folds_into="dual-write-order",
)


@RULE.on(s.Write)
def write(statement: s.Write, context: Context) -> Iterator[Hit]:
    table = context.table(statement.table)
    if statement.is_conditional:
        yield Hit(
            "If a first try timed out after it was applied, a retry reports that the condition failed.",
            "Mark the statement as not idempotent, and after a timeout read the row to see what happened.",
        )
    may_be_key = isinstance(statement, s.Insert) and table is None
    for name in inspection.generated_columns(statement):
        if may_be_key or (table and name in {column.name for column in table.primary_key}):
            doubt = "" if table else f" if {name} is in the primary key"
            yield Hit(
                f"The server gives {name} a new value at each try, so a retry writes a second row{doubt}.",
                "Generate the value in the application, and bind it.",
            )
    if isinstance(statement, s.Update) and table is None:
        for each in statement.assignments:
            if each.operator in ("+=", "-=") and isinstance(each.value, Marker):
                yield Hit(
                    f"If {each.column} is a counter or a list, a retry changes it twice.",
                    "Pass the schema with --schema so that the column's type can be checked. Sets and maps are safe "
                    "to retry.",
                )
