from collections.abc import Iterator

from migrate.keyspaces.rules import fixes
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity
from migrate.keyspaces.usage import OversizedRows

RULE = Rule(
    "oversized-row",
    Severity.BLOCKER,
    "A row or a partition's static data holds at most 1 MB, a partition key 2,048 bytes and a clustering key 850.",
    page="quotas",
    checked="2026-06-02",
)

_ADVICE = (
    "`copy` saves such rows to a rejects file and copies the rest. To move them too, shorten or split them on the "
    "source, or keep the large values in Amazon S3."
)


@RULE.on(OversizedRows)
def rows(rows: OversizedRows, _: Context) -> Iterator[Hit]:
    if rows.count:
        yield Hit(rows.describe("over a limit"), fixes.skip(rows.table, _ADVICE), about=rows.table)
