"""Prices a table in US dollars: its monthly bill, the one-off cost of the copy, and the extra cost of some options."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import TypeVar

from migrate.assess.figure import ZERO, Figure, total
from migrate.assess.table_estimate import TableEstimate
from migrate.config.choices import Mode
from migrate.keyspaces.prices import Prices
from migrate.keyspaces.quotas import TARGET_UTILISATION
from migrate.keyspaces.sizing import COUNTER_BYTES_A_REGION

HOURS_A_MONTH = 730
COPY_UTILISATION = 0.9  # of a table's capacity, as AWS advises for a bulk load
_MILLIONS_A_MONTH = HOURS_A_MONTH * 3_600 / 1e6  # millions of requests in a month, at one per second
_GB = 2**30


@dataclass(frozen=True)
class MonthlyCost:
    on_demand_writes: Figure = ZERO
    on_demand_reads: Figure = ZERO
    provisioned_writes: Figure = ZERO
    provisioned_reads: Figure = ZERO
    storage: Figure = ZERO
    recovery: Figure = ZERO
    ttl_deletes: Figure = ZERO

    @property
    def on_demand(self) -> Figure:
        return self.on_demand_writes + self.on_demand_reads + self.storage + self.recovery + self.ttl_deletes

    @property
    def provisioned(self) -> Figure:
        return self.provisioned_writes + self.provisioned_reads + self.storage + self.recovery + self.ttl_deletes


@dataclass(frozen=True)
class OneOffCost:
    backfill: Figure = ZERO  # on demand
    backfill_provisioned: Figure = ZERO
    verify: Figure = ZERO

    @property
    def total(self) -> Figure:
        return self.backfill + self.verify


@dataclass(frozen=True)
class RegionOrders:
    """The one-off cost, on demand, of filling every Region of a multi-Region keyspace, for each `add_regions`."""

    before_copy: Figure = ZERO  # Every Region bills each write.
    after_copy: Figure = ZERO  # One Region bills the writes, and each of the others a restore.


_Costs = TypeVar("_Costs", MonthlyCost, OneOffCost, RegionOrders)


def summed(kind: type[_Costs], parts: Iterable[_Costs]) -> _Costs:
    """Add up costs field by field."""
    parts = list(parts)
    return kind(*(total(getattr(part, item.name) for part in parts) for item in fields(kind)))


def monthly(estimate: TableEstimate, prices: Prices) -> MonthlyCost:
    return _priced(prices, estimate.write_units, estimate.read_units, estimate.stored_bytes, estimate.ttl_deletes)


def monthly_requests(prices: Prices, write_units: float, read_units: float) -> float:
    """Return what this many units a second cost on demand."""
    return _priced(prices, Figure(write_units), Figure(read_units), ZERO, ZERO).on_demand.value


def one_off(estimate: TableEstimate, prices: Prices) -> OneOffCost:
    units = estimate.backfill_write_units
    return OneOffCost(
        backfill=units * prices.million_writes / 1e6,
        backfill_provisioned=units * prices.write_unit_hour / (3_600 * COPY_UTILISATION),
        verify=estimate.verify_read_units * prices.million_reads / 1e6,
    )


def with_timestamps(estimate: TableEstimate, prices: Prices) -> MonthlyCost:
    """Return the monthly cost that client-side timestamps add. They cannot be turned off after the migration."""
    units = estimate.timestamp_write_units_per_row
    expiring = estimate.writes * units * estimate.expiring_share
    return _priced(prices, estimate.billed_writes * units, ZERO, estimate.rows * estimate.timestamp_bytes, expiring)


def across_regions(estimate: TableEstimate, prices: Sequence[Prices]) -> MonthlyCost:
    """Return the monthly cost of a table in Regions with these prices, of which the first is the target's own.

    Each Region stores every row and takes every write, with client-side timestamps on. The first takes the reads.
    """
    if len(prices) == 1:
        return monthly(estimate, prices[0])
    counters = sum(column.type.name == "counter" for column in estimate.table.columns)
    stored = estimate.stored_bytes + estimate.rows * (counters * COUNTER_BYTES_A_REGION * len(prices))
    parts = [_priced(prices[0], ZERO, estimate.read_units, ZERO, ZERO)]
    for each in prices:
        parts += (
            _priced(each, estimate.write_units, ZERO, stored, estimate.ttl_deletes),
            with_timestamps(estimate, each),
        )
    return summed(MonthlyCost, parts)


def region_orders(estimate: TableEstimate, prices: Sequence[Prices]) -> RegionOrders:
    """Return what filling a table costs in Regions with these prices, of which the first is the target's own."""
    units, stored = estimate.backfill_write_units, ZERO
    if len(prices) > 1 and estimate.mode is not Mode.AGE_OUT:
        units += estimate.rows * estimate.timestamp_write_units_per_row
        stored = estimate.stored_bytes + estimate.rows * estimate.timestamp_bytes
    return RegionOrders(
        before_copy=units * (sum(each.million_writes for each in prices) / 1e6),
        after_copy=units * (prices[0].million_writes / 1e6)
        + stored * (sum(each.restored_gb for each in prices[1:]) / _GB),
    )


def _priced(
    prices: Prices, write_units: Figure, read_units: Figure, stored: Figure, ttl_deletes: Figure
) -> MonthlyCost:
    provisioned_hours = HOURS_A_MONTH / TARGET_UTILISATION
    return MonthlyCost(
        on_demand_writes=write_units * (_MILLIONS_A_MONTH * prices.million_writes),
        on_demand_reads=read_units * (_MILLIONS_A_MONTH * prices.million_reads),
        provisioned_writes=write_units * (provisioned_hours * prices.write_unit_hour),
        provisioned_reads=read_units * (provisioned_hours * prices.read_unit_hour),
        storage=stored * (prices.storage_gb_month / _GB),
        recovery=stored * (prices.recovery_gb_month / _GB),
        ttl_deletes=ttl_deletes * (_MILLIONS_A_MONTH * prices.million_ttl_deletes),
    )
