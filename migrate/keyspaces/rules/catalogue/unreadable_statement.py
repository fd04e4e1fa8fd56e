from collections.abc import Iterator

from migrate.cql.schema import ScriptProblem
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "unreadable-statement",
    Severity.BLOCKER,
    "A statement could not be read or applied, so the assessment may lack what it defines.",
    page="cql",
    checked="2026-06-02",
)


@RULE.on(ScriptProblem)
def problem(problem: ScriptProblem, _: Context) -> Iterator[Hit]:
    if not problem.is_prose:
        yield Hit(problem.message, "Correct the statement, or read the schema from the cluster with --source.")
