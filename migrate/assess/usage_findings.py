"""Runs the rules on a table's row sizes and traffic, by converting its estimate to the classes in `keyspaces.usage`."""

from collections.abc import Iterable, Iterator
from math import ceil

from migrate.assess.costs import MonthlyCost
from migrate.assess.sampling.table_sample import NEAR_BOUNDARY_BYTES, FlaggedRow, TableSample
from migrate.assess.table_estimate import TableEstimate
from migrate.keyspaces import usage
from migrate.keyspaces.rules import Context, Finding, check
from migrate.keyspaces.sizing import STORAGE_OVERHEAD, WRITE_UNIT_BYTES


def usage_findings(estimate: TableEstimate, costs: MonthlyCost, context: Context) -> list[Finding]:
    write_cost = costs.on_demand_writes.known
    sizes = _sampled(estimate, estimate.sample, write_cost) if estimate.sample else _not_sampled(estimate, write_cost)
    return [finding for subject in (*_traffic(estimate), *sizes) for finding in check(subject, context)]


def _traffic(estimate: TableEstimate) -> Iterator[object]:
    table, workload, buckets = estimate.table, estimate.workload, estimate.buckets
    writes, reads = estimate.hottest_key_units
    yield usage.Traffic(table, *estimate.peak_units)
    yield usage.BusiestKey(
        table, writes / buckets, reads / buckets, buckets=buckets, reads_fan_out=estimate.reads_fan_out
    )
    is_known = workload.hottest_key_writes_per_second is not None or estimate.rates.hottest_key_write_units
    if not is_known and estimate.sample and estimate.sample.hot_keys:
        hottest = estimate.sample.hot_keys[0]
        yield usage.BusiestKey(table, hottest.write_units_per_second, key=hottest.key, buckets=buckets)


def _sampled(estimate: TableEstimate, sample: TableSample, write_cost: float | None) -> Iterator[object]:
    table, exact = estimate.table, sample.exact
    yield usage.OversizedRows(table, sample.oversized, _examples(sample.oversized_rows), exact, sample.excess)
    yield usage.RejectedRows(table, sample.rejected, _examples(sample.rejected_rows), exact, sample.huge_varints)
    yield usage.DoubtfulRows(table, sample.doubtful, _examples(sample.doubtful_rows), exact)
    yield usage.ExpiringRows(table, sample.expiring_share)
    if sample.hides_expiries:
        source = estimate.source or table
        yield usage.UnknownExpiries(source, sample.hidden_columns, bool(sample.key_only_rows or not source.regulars))
    if estimate.is_lookup:
        yield usage.LookupKeys(
            table, sample.empty_keys, sample.commonest_key_share / estimate.buckets, sample.rows.value
        )
    for partition in sample.largest_partitions[:1]:
        yield usage.LargestPartition(table, partition.bytes / estimate.buckets, partition.key)
    if sample.static_bytes and not sample.oversized:
        yield usage.LargestRow(table, sample.static_bytes.max, "of static data")
    if sample.row_bytes and sample.rows_sampled:
        if not sample.oversized:
            yield usage.LargestRow(table, sample.row_bytes.max + STORAGE_OVERHEAD, "as stored")
        savings = sample.savings
        yield usage.RowsNearUnitBoundary(
            table,
            NEAR_BOUNDARY_BYTES,
            savings.rows_near_boundary / sample.rows_sampled,
            savings.by_trimming,
            savings.by_compressing,
            savings.compressible_columns,
            write_cost,
        )


def _examples(rows: Iterable[FlaggedRow]) -> tuple[tuple[str, str], ...]:
    return tuple((row.primary_key, row.reason) for row in rows)


def _not_sampled(estimate: TableEstimate, write_cost: float | None) -> Iterator[object]:
    table, size = estimate.table, estimate.workload.row_bytes
    if estimate.footprint:
        largest = estimate.footprint.max_partition_bytes
        if table.clustering_key:
            yield usage.LargestPartition(table, largest)
        else:
            yield usage.LargestRow(table, largest, "by tablestats, which rounds up by as much as a fifth")
    if size:
        yield usage.LargestRow(table, size, "by the workload file")
        units = ceil(size / WRITE_UNIT_BYTES)
        over = ceil(size) - (units - 1) * WRITE_UNIT_BYTES
        if units > 1 and over <= NEAR_BOUNDARY_BYTES:
            yield usage.RowsNearUnitBoundary(table, over, None, 1 / units, monthly_write_cost=write_cost)
