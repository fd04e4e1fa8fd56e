from collections.abc import Iterator

from migrate.cql.schema import Table
from migrate.keyspaces.rules import fixes, inspection
from migrate.keyspaces.rules.remedy import OFFLOAD_BUCKET, Remedy
from migrate.keyspaces.rules.rule import Context, Hit, Rule, Severity
from migrate.keyspaces.usage import OversizeCause, OversizedRows

RULE = Rule(
    "oversized-row",
    Severity.BLOCKER,
    "Some rows are too large for Keyspaces. A row can take 1 MB, a partition key 2,048 bytes and a clustering key 850.",
    page="quotas",
    checked="2026-06-02",
)


@RULE.on(OversizedRows)
def rows(rows: OversizedRows, _: Context) -> Iterator[Hit]:
    if not rows.count:
        return
    found = list(_remedies(rows.table, rows.excess))
    advice = " ".join(advice for advice, _ in found) or (
        "No transform makes these rows fit, so shorten or split them on the source. `copy` saves them to a rejects "
        "file, and copies the rest."
    )
    yield fixes.remedied(rows.describe("over a size limit"), advice, *(remedy for _, remedy in found), about=rows.table)


def _remedies(table: Table, excess: OversizeCause) -> Iterator[tuple[str, Remedy]]:
    if excess.long_keys and not table.has_counters:
        advice = "Replace the long values in the primary key with their hashes."
        yield advice, Remedy(table.name, "hash_key", {"columns": list(excess.long_keys)})
    large = [column for column in table.columns if column.name in excess.large_columns]
    if large and excess.fit_compressed:
        names = [column.name for column in large if inspection.is_compressible(column)]
        yield "The rows fit once their large values are gzipped.", Remedy(table.name, "compress", {"columns": names})
    elif large:
        options = {"columns": [column.name for column in large], "bucket": OFFLOAD_BUCKET, "over": excess.over}
        advice = "The rows do not fit even when gzipped, so keep their large values in an S3 bucket of yours."
        yield advice, Remedy(table.name, "offload", options)
