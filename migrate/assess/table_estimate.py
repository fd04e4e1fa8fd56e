"""Estimates a table's size and its traffic in capacity units.

There are four possible inputs, and any of them can be missing: a sample of rows, the workload file, measured traffic,
and `nodetool tablestats`. Each figure uses the best one that is available.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import TYPE_CHECKING

from migrate.assess.figure import UNKNOWN, ZERO, Figure, figure
from migrate.assess.footprint import TableFootprint
from migrate.assess.planned import buckets_of, planned_table
from migrate.assess.sampling.table_sample import TableSample
from migrate.assess.traffic.rates import TableRates
from migrate.config.choices import Mode
from migrate.config.workload import TableWorkload
from migrate.cql.schema import ColumnKind, Table
from migrate.keyspaces.sizing import METADATA, READ_UNIT_BYTES, STORAGE_OVERHEAD, WRITE_UNIT_BYTES

if TYPE_CHECKING:
    from migrate.plan.table_plan import TablePlan


@dataclass(frozen=True)
class TableEstimate:
    """The size and traffic of one table on Keyspaces.

    What the workload file states is trusted most, and then what was measured. Rates are per second. If the size of a
    row is unknown, each request counts as one unit and the figure is marked as a lower bound.
    """

    table: Table  # after any transforms, under its name in the playbook
    workload: TableWorkload = field(default_factory=TableWorkload)
    sample: TableSample | None = None
    footprint: TableFootprint | None = None
    mode: Mode = Mode.FREEZE
    source: Table | None = None  # the table that it is made from, if it has a plan
    buckets: int = 1  # the number of partitions over which `shard` spreads each one
    written_with_ttl: bool = False  # the application is known to write some of its rows USING TTL
    rates: TableRates = field(default_factory=TableRates)  # already in `workload`, where the user has stated none
    is_shrunk: bool = False  # whether a transform makes its rows smaller, so that logged sizes are only a bound
    multi_region: bool = False  # whether its sample was sized with the timestamps of a multi-Region table

    @property
    def is_lookup(self) -> bool:
        return self.source is not None and self.source.name != self.table.name

    @property
    def reads_fan_out(self) -> bool:
        """Whether a read must query every bucket.

        We assume that a read of one row names it, and so knows its bucket.
        """
        return self.workload.rows_per_read > 1 or self.rates.reads_span_rows

    @cached_property
    def rows(self) -> Figure:
        if self.workload.rows is not None:
            return Figure(self.workload.rows)
        if self.sample:
            return Figure(self.sample.rows.value, at_least=self.sample.rows.high is None)
        if not self.footprint:
            return UNKNOWN
        if not self.footprint.data_bytes:
            return ZERO
        partitions = self.footprint.partitions
        if partitions and not self.table.clustering_key:
            return Figure(partitions)
        if self.workload.row_bytes:
            return Figure(max(self.footprint.data_bytes / self.workload.row_bytes, partitions or 0))
        return Figure(partitions or 0, at_least=True)

    @cached_property
    def row_bytes(self) -> float | None:
        """The mean size of a row."""
        if self._sizes and self._sizes.row_bytes:
            return self._sizes.row_bytes.mean
        if self.workload.row_bytes or not self.footprint:
            return self.workload.row_bytes or self.rates.row_bytes
        if self.workload.rows:
            return self.footprint.data_bytes / self.workload.rows or None
        return None if self.table.clustering_key else self.footprint.mean_partition_bytes

    @cached_property
    def stored_bytes(self) -> Figure:
        if self._sizes:
            return Figure(self._sizes.stored_bytes.value * self._growth, at_least=self.rows.at_least)
        if self.footprint and not (self.workload.row_bytes and self.rows.known):
            return self.rows * STORAGE_OVERHEAD + self.footprint.data_bytes
        return self.rows * (figure(self.row_bytes) + STORAGE_OVERHEAD)

    @cached_property
    def write_units_per_row(self) -> Figure:
        if self._measured:
            return Figure(self._measured.write_units_per_row)
        return _units(self._request_bytes, WRITE_UNIT_BYTES)

    @cached_property
    def write_units_per_write(self) -> Figure:
        """Real writes can be smaller or larger than the mean stored row, so measured ones come first."""
        if not (logged := self.rates.units_per_write) or self.workload.row_bytes:
            return self.write_units_per_row
        return Figure(min(logged, self.write_units_per_row.value) if self.is_shrunk and self._measured else logged)

    @cached_property
    def read_units_per_read(self) -> Figure:
        """The units of one read. Its rows are added up before rounding to 4 KB, and LOCAL_ONE costs half."""
        workload, queries = self.workload, self._queries_per_read
        if self._measured and workload.rows_per_read == 1:
            units = Figure(self._measured.read_units_per_row)
        else:
            size = self._request_bytes
            units = _units(size and size * workload.rows_per_read / queries, READ_UNIT_BYTES) * queries
        return units * (1 - workload.local_one_share / 2)

    @cached_property
    def writes(self) -> Figure:
        stated = self.workload.writes_per_second
        return figure(self.footprint.writes_per_second if stated is None and self.footprint else stated)

    @cached_property
    def reads(self) -> Figure:
        if self.workload.reads_per_second is not None or not self.footprint:
            return figure(self.workload.reads_per_second)
        share = self.workload.local_one_share
        return figure(self.footprint.replica_reads_per_second) / (share + (1 - share) * self.footprint.quorum)

    @property
    def requests(self) -> Figure:
        reads = self.reads * self._queries_per_read
        return self.writes + reads + self.workload.failed_conditional_writes_per_second

    @property
    def billed_writes(self) -> Figure:
        """Writes as they are billed: twice in a logged batch, and also when their condition fails."""
        return self.writes * (1 + self.workload.logged_batch_share) + self.workload.failed_conditional_writes_per_second

    @cached_property
    def write_units(self) -> Figure:
        return self.billed_writes * self.write_units_per_write

    @cached_property
    def read_units(self) -> Figure:
        units = self.reads * self.read_units_per_read
        if self.expiring_share and self.mode is not Mode.DUAL_WRITES:  # here a failed condition also reads the row
            row = _units(self._request_bytes, READ_UNIT_BYTES)
            units += row * self.workload.failed_conditional_writes_per_second
        return units

    @property
    def peak_units(self) -> tuple[float, float]:
        """The write and read units in the busiest second that was measured, or else their averages."""
        writes, reads = (
            units.value * max(peak / mean.value, 1) if peak and mean.value else units.value
            for units, mean, peak in (
                (self.write_units, self.writes, self.rates.peak_writes),
                (self.read_units, self.reads, self.rates.peak_reads),
            )
        )
        return writes, reads

    @property
    def hottest_key_units(self) -> tuple[float, float]:
        """The write and read units a second on the busiest partition key, before `shard` divides them."""
        workload, rates, per_write = self.workload, self.rates, self.write_units_per_write.value
        writes = (workload.hottest_key_writes_per_second or 0) * per_write
        if workload.hottest_key_writes_per_second is None and rates.hottest_key_write_units and rates.units_per_write:
            writes = rates.hottest_key_write_units * per_write / rates.units_per_write
        per_read = self.read_units_per_read.value
        if workload.hottest_key_reads_per_second is None:
            return writes, (rates.hottest_key_reads or 0) * per_read / (1 - workload.local_one_share / 2)
        return writes, workload.hottest_key_reads_per_second * per_read

    @property
    def expiring_share(self) -> float:
        if self.sample and self.sample.rows_sampled:
            return self.sample.expiring_share
        return 1 if self.table.default_ttl else 0

    @property
    def ttl_deletes(self) -> Figure:
        """The billed TTL deletes. We assume that no row is written twice, so rows expire as fast as they arrive."""
        share = UNKNOWN if self.written_with_ttl and not self.expiring_share else self.expiring_share
        if self.rates.expiring_share is not None:
            share = self.rates.expiring_share
        return self.writes * self.write_units_per_write * share

    @property
    def may_expire_unseen(self) -> bool:
        """Whether no TTL deletes are counted only because neither its rows nor its writes were seen."""
        is_seen = (self.sample and self.sample.rows_sampled) or self.rates.expiring_share is not None
        return not (is_seen or self.ttl_deletes.value or self.table.has_counters or self.writes == ZERO)

    @cached_property
    def backfill_write_units(self) -> Figure:
        """The write units that copying the existing rows takes in total."""
        if self.mode is Mode.AGE_OUT:
            return ZERO
        if self._sizes:
            units = self._sizes.backfill_write_units
            return Figure(units.value * self._growth, at_least=units.high is None and self.workload.rows is None)
        if self.footprint and self.row_bytes is None and self.rows != ZERO:
            return Figure(max(self.rows.value, self.footprint.data_bytes / WRITE_UNIT_BYTES), at_least=True)
        return self.rows * self.write_units_per_row

    @property
    def offloaded_bytes(self) -> Figure:
        return Figure(self.sample.offloaded_bytes.value * self._growth) if self.sample else ZERO

    @property
    def copied_rows(self) -> Figure:
        return ZERO if self.mode is Mode.AGE_OUT else self.rows

    @property
    def verify_read_units(self) -> Figure:
        """The read units of one scan of the target. A scan is billed by its bytes and not by its rows."""
        if self.mode is Mode.AGE_OUT:
            return ZERO
        return self.encoded_bytes / READ_UNIT_BYTES

    @property
    def encoded_bytes(self) -> Figure:
        return Figure(max(self.stored_bytes.value - STORAGE_OVERHEAD * self.rows.value, 0), self.stored_bytes.at_least)

    @property
    def source_rows(self) -> float:
        """How many rows a scan of the source reads, including those that a `filter` then leaves out."""
        if not self.sample:
            return self.rows.value
        kept = self.sample.rows_per_source_row
        return self.rows.value / kept if kept else self.sample.source_rows

    @cached_property
    def timestamp_bytes(self) -> Figure:
        """What client-side timestamps would add to each row. Without a sample, every column is taken to be set."""
        if self.mode is Mode.DUAL_WRITES or self.table.has_counters:
            return ZERO
        if self.sample and self.sample.row_bytes:
            return ZERO if self.multi_region else Figure(self.sample.timestamp_bytes_per_row)
        types = [column.type for column in self.table.columns if column.kind is not ColumnKind.STATIC]
        costs = [METADATA[each.name if each.is_multi_cell else "single"] for each in types]
        added = sum(both[1] - ttl[1] if self.table.default_ttl else alone[1] for alone, ttl, both in costs)
        return Figure(added, at_least=any(each.is_multi_cell for each in types))

    @property
    def timestamp_write_units_per_row(self) -> Figure:
        """The write units that client-side timestamps would add to a row of the mean size."""
        size, added = self._request_bytes, self.timestamp_bytes
        if size is None:
            return added * UNKNOWN
        return Figure(ceil((size + added.value) / WRITE_UNIT_BYTES) - ceil(size / WRITE_UNIT_BYTES), added.at_least)

    @property
    def stated_conflict(self) -> str | None:
        """A note if the workload file's size of the table is far from the source's."""
        sample, stated = self.sample, self.workload
        if not sample or self.is_lookup:
            return None
        name = self.table.full_name
        if stated.rows is not None and not stated.rows / 2 <= sample.rows.value <= stated.rows * 2:
            return (
                f"{name} has {stated.rows:,.0f} rows by the workload file, and about {sample.rows.value:,.0f} on the "
                "source. Sizes, costs and times are for the workload file's figure."
            )
        if stated.row_bytes and sample.row_bytes and not 0.5 <= sample.row_bytes.mean / stated.row_bytes <= 2:
            used = "requests, and the source's for storage and the copy" if self._sizes else "every figure"
            return (
                f"A row of {name} takes {stated.row_bytes:,.0f} bytes by the workload file, and about "
                f"{sample.row_bytes.mean:,.0f} on the source. The workload file's size is used for {used}."
            )
        return None

    @property
    def _sizes(self) -> TableSample | None:
        """The sample, unless the user has stated a size for the table that the sample cannot be scaled to."""
        if self.sample is None or self.workload.rows is None:
            return self.sample
        return self.sample if self.sample.rows.value and not self.workload.row_bytes else None

    @property
    def _growth(self) -> float:
        """How many times as many rows the workload file states as the source has."""
        return self.rows.value / self.sample.rows.value if self.sample and self.sample.rows.value else 1

    @property
    def _queries_per_read(self) -> int:
        return self.buckets if self.reads_fan_out else 1

    @property
    def _request_bytes(self) -> float | None:
        return self.workload.row_bytes or self.row_bytes

    @property
    def _measured(self) -> TableSample | None:
        """The sample, if it has row sizes and the workload file does not state one."""
        return self.sample if self.sample and self.sample.row_bytes and not self.workload.row_bytes else None


def lookup_workload(
    lookup: Table, base: TableEstimate, sample: TableSample | None, stated: TableWorkload
) -> TableWorkload:
    """Fill in what the workload file does not state about a lookup table, from its base table.

    Each write to the base table also writes that row's entries in the lookup. The lookup's reads are assumed to be
    counted among the base table's.
    """
    writes = base.writes.known
    if writes is not None and sample:
        writes *= sample.rows_per_source_row
    whole_rows = len(lookup.columns) >= len(base.table.columns)
    derived = {
        "rows": base.rows.known if not sample else _scaled_rows(base, sample),
        "row_bytes": base.row_bytes if whole_rows and not sample else None,
        "writes_per_second": writes,
        "logged_batch_share": base.workload.logged_batch_share,
        "reads_per_second": 0,
        "hottest_key_writes_per_second": writes and sample and writes * sample.commonest_key_share,
    }
    return stated.model_copy(update={key: each for key, each in derived.items() if key not in stated.model_fields_set})


def _scaled_rows(base: TableEstimate, sample: TableSample) -> float | None:
    """Return a sampled lookup's rows if the user has stated those of its base table. Otherwise the sample tells."""
    if base.workload.rows is None:
        return None
    return base.workload.rows * (sample.rows_per_source_row if sample.source_rows else 1)


def _units(size: float | None, unit_bytes: int) -> Figure:
    return Figure(1, at_least=True) if size is None else Figure(ceil(size / unit_bytes))


_SHRINKING = ("compress", "offload", "drop")
_UNSTATED = TableWorkload()


@dataclass(frozen=True)
class TableInputs:
    """Everything that was measured or stated about the tables. Each mapping is keyed by `keyspace.table`."""

    workloads: Mapping[str, TableWorkload]
    samples: Mapping[str, TableSample]
    footprints: Mapping[str, TableFootprint] = field(default_factory=dict)
    written_with_ttl: Collection[str] = ()
    rates: Mapping[str, TableRates] = field(default_factory=dict)

    def estimates(self, plans: Sequence[TablePlan], others: Iterable[Table] = ()) -> list[TableEstimate]:
        """Estimate each planned table, and each of `others` that has no plan. Lookup tables come last."""
        found = {table.full_name: self._without_plan(table) for table in others}
        for plan in sorted(plans, key=lambda plan: plan.base_table is not None):
            estimate = replace(self._without_plan(planned_table(plan)), mode=plan.mode, buckets=buckets_of(plan))
            estimate = replace(estimate, is_shrunk=any(each.name in _SHRINKING for each, _ in plan.transforms))
            if plan.base_table:
                base = found.get(plan.source.full_name) or self._without_plan(plan.source)
                # Only the reads of a view can have been measured, since its writes are those of its table.
                reads = TableRates(reads=estimate.rates.reads, local_one_share=estimate.rates.local_one_share)
                stated = reads.filling(self.workloads.get(plan.name, _UNSTATED))
                workload = lookup_workload(estimate.table, base, estimate.sample, stated)
                estimate = replace(estimate, workload=workload)
            found[plan.name] = replace(estimate, source=plan.source, multi_region=plan.multi_region)
        return list(found.values())

    def _without_plan(self, table: Table) -> TableEstimate:
        name = table.full_name
        stated, rates = self.workloads.get(name, _UNSTATED), self.rates.get(name, TableRates())
        known = rates.filling(stated), self.samples.get(name), self.footprints.get(name)
        return TableEstimate(table, *known, written_with_ttl=name in self.written_with_ttl, rates=rates)
