"""`TableRates`, a table's traffic as it was measured, and `MeasuredRates`, which holds that of every table."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from migrate.config.workload import TableWorkload


@dataclass(frozen=True)
class TableRates:
    """The application's requests a second. What a kind of measurement cannot show is None."""

    writes: float | None = None
    reads: float | None = None
    local_one_share: float = 0
    logged_batch_share: float = 0
    units_per_write: float | None = None  # before the doubling in a logged batch
    row_bytes: float | None = None  # of the rows that were inserted
    expiring_share: float | None = None  # of the writes
    reads_span_rows: bool = False
    # In the busiest second or so of the table, and of its busiest partition key.
    peak_writes: float | None = None
    peak_reads: float | None = None
    hottest_key_write_units: float | None = None
    hottest_key_reads: float | None = None  # at LOCAL_QUORUM, with two at LOCAL_ONE counted as one

    def filling(self, stated: TableWorkload) -> TableWorkload:
        """Return the workload with these rates wherever the user has stated none."""
        measured = {
            "writes_per_second": self.writes,
            "reads_per_second": self.reads,
            "local_one_share": self.local_one_share or None,
            "logged_batch_share": self.logged_batch_share or None,
        }
        missing = {key: each for key, each in measured.items() if each is not None}
        return stated.model_copy(update={key: missing[key] for key in missing.keys() - stated.model_fields_set})


@dataclass(frozen=True)
class MeasuredRates:
    """`source` is "query log", "node counts" or "commit log". `tables` is empty if nothing could be measured."""

    source: str
    seconds: float
    tables: Mapping[str, TableRates] = field(default_factory=dict)  # by `keyspace.table`, views included
    peak_requests: float | None = None
    notes: tuple[str, ...] = ()
