from collections.abc import Iterator

from migrate.keyspaces import limits
from migrate.keyspaces.rules.application import DriverBatch
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "driver-batch",
    Severity.WARNING,
    "A batch that the application builds through its driver may be refused, and source code does not show its "
    "contents.",
    page="batchStatements",
    checked="2026-06-02",
    once_per_table=True,
)


@RULE.on(DriverBatch)
def batch(_batch: DriverBatch, _: Context) -> Iterator[Hit]:
    yield Hit(
        "The contents of this batch were not seen. Keyspaces refuses a logged batch that writes a row twice, deletes a "
        f"range, changes a counter or has over {limits.LOGGED_BATCH_STATEMENTS} statements, and an unlogged one that "
        f"has a condition or over {limits.UNLOGGED_BATCH_STATEMENTS} statements.",
        "Run the application against `keyspaces-migrate rehearse`, which checks each batch that it really sends.",
    )
