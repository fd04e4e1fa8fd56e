"""Finds schema changes that are prepared."""

from collections.abc import Iterator

from migrate.cql import statements as s
from migrate.keyspaces.rules.application import PreparedStatement
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "prepared-ddl",
    Severity.BLOCKER,
    "Preparing a CREATE, ALTER or DROP fails, because Keyspaces prepares only reads and writes.",
    page="functional-differences",
    checked="2026-06-02",
)

NOT_PREPARABLE = Hit("Only SELECT, INSERT, UPDATE, DELETE and BATCH can be prepared.", "Send it unprepared.")


@RULE.on(PreparedStatement)
def prepared(request: PreparedStatement, _: Context) -> Iterator[Hit]:
    if isinstance(request.statement, s.SchemaChange | s.Use):
        yield NOT_PREPARABLE._replace(about=request.statement)
