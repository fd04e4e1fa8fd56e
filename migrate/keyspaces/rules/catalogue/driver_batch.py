from collections.abc import Iterator

from migrate.keyspaces import limits
from migrate.keyspaces.rules.application import DriverBatch
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity

RULE = Rule(
    "driver-batch",
    Severity.INFO,
    "A batch that is built through the driver has the same limits, but its size cannot be checked.",
    page="batchStatements",
    checked="2026-06-02",
)


@RULE.on(DriverBatch)
def batch(_batch: DriverBatch, _: Context) -> Iterator[Hit]:
    yield Hit(
        "The size of this batch is known only when the program runs.",
        f"Keep it to {limits.UNLOGGED_BATCH_STATEMENTS} statements if it is unlogged, and to "
        f"{limits.LOGGED_BATCH_STATEMENTS} if it is logged, which costs twice the write units.",
    )
