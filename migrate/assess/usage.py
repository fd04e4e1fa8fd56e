"""Puts a table's sizes and traffic before the rules."""

from collections.abc import Iterator
from math import ceil

from migrate.assess.capacity import Capacity
from migrate.assess.costs import Monthly
from migrate.assess.sampling.summary import NEAR_BOUNDARY_BYTES, TableSample
from migrate.cql.schema import Table
from migrate.keyspaces import usage
from migrate.keyspaces.rules import Context, Finding, check
from migrate.keyspaces.sizing import STORAGE_OVERHEAD, WRITE_UNIT_BYTES


def usage_findings(capacity: Capacity, costs: Monthly, context: Context) -> list[Finding]:
    write_cost = costs.on_demand_writes.known
    if capacity.sample:
        sizes = _sampled(capacity.table, capacity.sample, write_cost)
    else:
        sizes = _not_sampled(capacity, write_cost)
    return [finding for subject in (*_traffic(capacity), *sizes) for finding in check(subject, context)]


def _traffic(capacity: Capacity) -> Iterator[object]:
    table, workload = capacity.table, capacity.workload
    yield usage.Traffic(table, capacity.write_units.value, capacity.read_units.value)
    yield usage.BusiestKey(
        table,
        (workload.hottest_key_writes_per_second or 0) * capacity.write_units_per_row.value,
        (workload.hottest_key_reads_per_second or 0) * capacity.read_units_per_read.value,
    )
    if workload.hottest_key_writes_per_second is None and capacity.sample and capacity.sample.hot_keys:
        hottest = capacity.sample.hot_keys[0]
        yield usage.BusiestKey(table, hottest.write_units_per_second, key=hottest.key)


def _sampled(table: Table, sample: TableSample, write_cost: float | None) -> Iterator[object]:
    for kind, count, rows in (
        (usage.OversizedRows, sample.oversized, sample.oversized_rows),
        (usage.DoubtfulRows, sample.doubtful, sample.doubtful_rows),
    ):
        yield kind(table, count, tuple((row.primary_key, row.reason) for row in rows), sample.exact)
    yield usage.ExpiringRows(table, sample.expiring_share)
    for partition in sample.largest_partitions[:1]:
        yield usage.LargestPartition(table, partition.bytes, partition.key)
    if sample.row_bytes and sample.rows_sampled:
        if not sample.oversized:
            yield usage.LargestRow(table, sample.row_bytes.max + STORAGE_OVERHEAD, "as stored")
        savings = sample.savings
        yield usage.Overhang(
            table,
            NEAR_BOUNDARY_BYTES,
            savings.rows_near_boundary / sample.rows_sampled,
            savings.by_trimming,
            savings.by_compressing,
            savings.compressible_columns,
            write_cost,
        )


def _not_sampled(capacity: Capacity, write_cost: float | None) -> Iterator[object]:
    table, size = capacity.table, capacity.workload.row_bytes
    if capacity.footprint:
        largest = capacity.footprint.max_partition_bytes
        if table.clustering_key:
            yield usage.LargestPartition(table, largest)
        else:
            yield usage.LargestRow(table, largest, "by tablestats, which rounds up by as much as a fifth")
    if size:
        yield usage.LargestRow(table, size, "by the workload file")
        units = ceil(size / WRITE_UNIT_BYTES)
        over = ceil(size) - (units - 1) * WRITE_UNIT_BYTES
        if units > 1 and over <= NEAR_BOUNDARY_BYTES:
            yield usage.Overhang(table, over, None, 1 / units, monthly_write_cost=write_cost)
