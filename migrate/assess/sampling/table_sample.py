"""The result of sampling one table. Sizes are encoded bytes on the target, after the playbook's transforms."""

from dataclasses import dataclass, field
from pathlib import Path

from migrate.keyspaces.usage import OversizeCause

NEAR_BOUNDARY_BYTES = 100


@dataclass(frozen=True)
class Estimate:
    """A figure for the whole table with its 95% interval. `high` is None where the sample cannot bound it."""

    value: int = 0
    low: int = 0
    high: int | None = 0

    @classmethod
    def exactly(cls, value: int) -> "Estimate":
        return cls(value, value, value)


@dataclass(frozen=True)
class HistogramBin:
    """The number of rows that are larger than `above` bytes and no larger than `up_to`."""

    above: int
    up_to: int
    rows: int


@dataclass(frozen=True)
class SizeSummary:
    mean: float
    p50: int
    p90: int
    p99: int
    max: int
    margin: float  # of the mean, in bytes, at 95%; 0 when every row was read
    histogram: tuple[HistogramBin, ...]


@dataclass(frozen=True)
class FlaggedRow:
    primary_key: str  # as in a WHERE clause
    reason: str


@dataclass(frozen=True)
class LargePartition:
    key: str
    rows: int
    bytes: int  # in a sample, its rows times the size of those that were measured
    whole: bool = True  # False if counting stopped before its end


@dataclass(frozen=True)
class BusyPartition:
    """A partition's write rate in its busiest second of the last day, inferred from the write times of its rows.

    If the table is sharded, this is the rate of one bucket.
    """

    key: str
    writes_per_second: float
    write_units_per_second: float


@dataclass(frozen=True)
class WriteSavings:
    """The fractions of a table's write units that trimming or compressing its rows would save."""

    rows_near_boundary: int = 0  # sampled rows at most NEAR_BOUNDARY_BYTES over a multiple of 1 KB
    by_trimming: float = 0
    by_compressing: float = 0
    compressible_columns: tuple[str, ...] = ()


@dataclass(frozen=True)
class TableSample:
    """The summary of one table's sample.

    A plain `int` counts sampled rows, and an `Estimate` is for the whole table. The lists of keys hold only the first
    few, and the sample file has them all.
    """

    name: str  # keyspace.table on the source, or the name of a lookup
    file: Path | None = None  # None if the table could not be read
    rows_sampled: int = 0  # as the target would hold them
    source_rows: int = 0  # the source rows that were read to get those
    filtered: int = 0  # source rows that produce no row on the target
    exact: bool = False  # every row was measured
    ring_share: float = 0  # the fraction of the token ring in which rows were counted

    rows: Estimate = Estimate()
    partitions: Estimate | None = Estimate()  # on the source, so None for a lookup
    stored_bytes: Estimate = Estimate()  # with statics and the overhead of each row, without rows that are rejected
    backfill_write_units: Estimate = Estimate()
    offloaded_bytes: Estimate = Estimate()  # in S3, if no two values are the same

    row_bytes: SizeSummary | None = None  # None without rows
    static_bytes: SizeSummary | None = None
    write_units_per_row: float = 0  # the mean, for one statement that writes a whole row
    read_units_per_row: float = 0  # at LOCAL_QUORUM
    timestamp_bytes_per_row: float = 0  # what client-side timestamps add; under dual_writes, row_bytes includes it

    oversized: int = 0
    oversized_rows: tuple[FlaggedRow, ...] = ()
    excess: OversizeCause = field(default_factory=OversizeCause)
    rejected: int = 0  # for another reason than their size
    rejected_rows: tuple[FlaggedRow, ...] = ()
    huge_varints: tuple[str, ...] = ()  # columns
    doubtful: int = 0  # rows with a value that the service may refuse or change
    doubtful_rows: tuple[FlaggedRow, ...] = ()
    expiring: int = 0
    ttl_without_default: bool = False
    hides_expiries: bool = False  # Whether the source cannot report some TTLs, while the playbook has no `unknown_ttl`.
    hidden_columns: tuple[str, ...] = ()  # if so, the source columns whose TTL cannot be read
    expiry_reads: int = 0  # an estimate of the reads by key with which a copy of the table recovers hidden expiries
    key_only_rows: int = 0  # of the source's rows
    empty_keys: int = 0  # values that give a lookup no entry, because they are empty
    largest_partitions: tuple[LargePartition, ...] = ()
    hot_keys: tuple[BusyPartition, ...] = ()  # the busiest first, from a tenth of a partition's limit up
    commonest_key_share: float = 0  # of a lookup's rows, to about one in a hundred
    savings: WriteSavings = WriteSavings()

    notes: tuple[str, ...] = ()  # what this sample can miss
    errors: tuple[str, ...] = ()  # if there are any, no other field holds a figure

    @property
    def rows_per_source_row(self) -> float:
        return self.rows_sampled / self.source_rows if self.source_rows else 1

    @property
    def expiring_share(self) -> float:
        return self.expiring / self.rows_sampled if self.rows_sampled else 0
