"""Combines the workers' measurements of one table into its sample file and its `TableSample`."""

import heapq
import math
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from migrate.assess.planned import buckets_of
from migrate.assess.sampling import measure, partitions
from migrate.assess.sampling.distribution import SizeDistribution
from migrate.assess.sampling.job import ESTIMATED, ESTIMATES, ESTIMATES_SCHEMA
from migrate.assess.sampling.measure import COMPRESSIBLE, KEY_BIN, KEY_BINS, SIZES, numbers, stored_bytes
from migrate.assess.sampling.partitions import LISTED, NOTABLE
from migrate.assess.sampling.table_sample import (
    NEAR_BOUNDARY_BYTES,
    BusyPartition,
    Estimate,
    FlaggedRow,
    LargePartition,
    TableSample,
    WriteSavings,
)
from migrate.config.choices import Mode
from migrate.keyspaces import limits
from migrate.keyspaces.meter import write_units
from migrate.keyspaces.sizing import WRITE_UNIT_BYTES
from migrate.keyspaces.usage import OversizeCause
from migrate.load.side import TableSide
from migrate.plan.table_plan import TablePlan
from migrate.plurals import counted
from migrate.state import parquet
from migrate.state.counts import Count, Counts
from migrate.state.journal import Journal
from migrate.state.units import Task

_NAMED_ROWS = 100
_FEWEST_HOT_WRITES = 5  # in one second; fewer are a coincidence, however large the rows
_SIGNIFICANT_SHARE = 0.01


def summarize_sample(journal: Journal, task: Task, plan: TablePlan, source: TableSide, file: Path) -> TableSample:
    """Write the table's sample to `file`, and return its summary."""
    totals = _Totals()
    parquet.write(file, measure.SCHEMA, totals.adding(parquet.read(journal.paths(task, SIZES), measure.SCHEMA)))
    sums, counts = totals.sums, journal.tally(task).counts
    estimated = next(iter(_records(journal, task, ESTIMATES, ESTIMATES_SCHEMA)), None)
    exact = sums | Counter(partitions=counts["partitions"])
    estimates = {
        name: Estimate(**estimated[name]) if estimated else Estimate.exactly(exact[name]) for name in ESTIMATED
    }
    if plan.mode is Mode.AGE_OUT:
        estimates["backfill_write_units"] = Estimate()
    notable = [] if plan.base_table else _records(journal, task, NOTABLE, partitions.SCHEMA)
    with_size = totals.row_bytes.count or 1
    copied = not plan.base_table and plan.mode is not Mode.AGE_OUT
    hides = copied and not (source.recovers_ttl or plan.unknown_ttl or plan.source.has_counters)
    scale = estimates["rows"].value / sums["rows"] if sums["rows"] else 1
    return TableSample(
        plan.name,
        file,
        rows_sampled=sums["rows"],
        source_rows=counts[Count.READ],
        filtered=counts[Count.FILTERED],
        exact=not estimated,
        ring_share=estimated["ring_share"] if estimated else 1,
        rows=estimates["rows"],
        partitions=None if plan.base_table else estimates["partitions"],
        stored_bytes=estimates["stored_bytes"],
        backfill_write_units=estimates["backfill_write_units"],
        offloaded_bytes=estimates["offloaded_bytes"],
        row_bytes=totals.row_bytes.summary(estimated["margin"] if estimated else 0),
        static_bytes=totals.static_bytes.summary(None if estimated else 0),
        write_units_per_row=sums["write_units"] / with_size,
        read_units_per_row=sums["read_units"] / with_size,
        timestamp_bytes_per_row=sums["timestamp_bytes"] / with_size,
        oversized=sums["oversized"],
        oversized_rows=tuple(totals.flagged["oversized"]),
        excess=totals.excess(),
        rejected=sums["rejected"],
        rejected_rows=tuple(totals.flagged["rejected"]),
        huge_varints=tuple(sorted(totals.columns["huge_varints"])),
        doubtful=sums["doubtful"],
        doubtful_rows=tuple(totals.flagged["doubtful"]),
        expiring=sums["expiring"],
        ttl_without_default=sums["expiring"] > 0 and not plan.target.default_ttl,
        hides_expiries=hides,
        hidden_columns=tuple(sorted(source.unreadable)) if hides else (),
        expiry_reads=0 if plan.base_table else round(counts[Count.EXPIRY_READS] * scale),
        key_only_rows=counts[measure.KEY_ONLY],
        empty_keys=counts[measure.EMPTY_KEYS],
        largest_partitions=_largest(notable),
        hot_keys=_hot(notable, buckets_of(plan)),
        commonest_key_share=_commonest_share(counts),
        savings=_savings(sums, counts),
        notes=tuple(_notes(plan, sums, counts, estimated)),
    )


class _Totals:
    def __init__(self) -> None:
        self.sums: Counter[str] = Counter()
        self.row_bytes, self.static_bytes = SizeDistribution(), SizeDistribution()
        self.flagged: dict[str, list[FlaggedRow]] = {"oversized": [], "rejected": [], "doubtful": []}
        self.columns: dict[str, set[str]] = {"long_keys": set(), "large_columns": set(), "huge_varints": set()}
        self._thresholds: set[int] = set()
        self._fit_compressed = True

    def excess(self) -> OversizeCause:
        keys, large = (tuple(sorted(self.columns[name])) for name in ("long_keys", "large_columns"))
        return OversizeCause(keys, large, min(self._thresholds, default=0), bool(large) and self._fit_compressed)

    def adding(self, tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
        """Yield the tables unchanged while adding them up, so that the file is written in the same pass."""
        for rows in tables:
            self._add(rows)
            yield rows

    def _add(self, rows: pa.Table) -> None:
        self.row_bytes.add(rows["row_bytes"].drop_null().to_numpy())
        self.static_bytes.add(rows["static_bytes"].drop_null().to_numpy())
        sizes, units, sent = (numbers(rows, name) for name in ("row_bytes", "write_units", "copy_write_units"))
        compressed = numbers(rows, "compressed_bytes")
        tried, several = compressed > 0, (units > 1) & (sent > 0)
        figures = {
            "write_units": units,
            "read_units": numbers(rows, "read_units"),
            "timestamp_bytes": numbers(rows, "timestamp_bytes"),
            "expiring": rows["expires"].to_numpy(),
            "stored_bytes": sum(stored_bytes(rows)),
            "backfill_write_units": sent + numbers(rows, "static_copy_write_units"),
            "offloaded_bytes": (numbers(rows, "offloaded_bytes") + numbers(rows, "static_offloaded_bytes")),
            "if_charged_whole": (units * numbers(rows, "statements") - sent)[several],
            "near_boundary": several & (write_units(sizes - NEAR_BOUNDARY_BYTES) < units),
            "units_of_kept_rows": units[sent > 0],
            "units_of_large_rows": units[several],
            "units_before_compressing": units[tried],
            "units_after_compressing": write_units(compressed[tried]),
        }
        self.sums.update({name: int(np.sum(values)) for name, values in figures.items()}, rows=len(rows))
        if rows["reason"].null_count < len(rows):
            self._add_flagged(rows.filter(rows["reason"].is_valid()))

    def _add_flagged(self, rows: pa.Table) -> None:
        self._flag("oversized", rows.filter(rows["oversized"]))
        self._flag("rejected", rows.filter(rows["rejected"]))
        self._flag("doubtful", rows.filter(pc.invert(pc.or_(rows["oversized"], rows["rejected"]))))
        for name, columns in self.columns.items():
            columns.update(pc.list_flatten(rows[name]).unique().to_pylist())
        self._thresholds.update(rows["large_over"].drop_null().unique().to_pylist())
        self._fit_compressed &= pc.all(rows["fits_compressed"], min_count=0).as_py()

    def _flag(self, kind: str, rows: pa.Table) -> None:
        self.sums[kind] += len(rows)
        first = rows.select(["primary_key", "reason"]).slice(0, _NAMED_ROWS - len(self.flagged[kind]))
        self.flagged[kind] += [FlaggedRow(**row) for row in first.to_pylist()]


def _records(journal: Journal, task: Task, kind: str, schema: pa.Schema) -> list[dict[str, Any]]:
    return [row for table in parquet.read(journal.paths(task, kind), schema) for row in table.to_pylist()]


def _largest(notable: list[dict[str, Any]]) -> tuple[LargePartition, ...]:
    largest = heapq.nlargest(LISTED, notable, key=lambda each: (each["bytes"], each["key"]))
    return tuple(LargePartition(each["key"], each["rows"], each["bytes"], each["whole"]) for each in largest)


def _hot(notable: list[dict[str, Any]], buckets: int) -> tuple[BusyPartition, ...]:
    keys = [
        BusyPartition(
            each["key"],
            rate := each["peak"] / buckets,
            rate * math.ceil(each["bytes"] / each["rows"] / WRITE_UNIT_BYTES),
        )
        for each in notable
        if each["peak"] >= _FEWEST_HOT_WRITES
    ]
    hot = (key for key in keys if key.write_units_per_second >= limits.PARTITION_WRITE_UNITS / 10)
    return tuple(heapq.nlargest(LISTED, hot, key=lambda key: (key.write_units_per_second, key.key)))


def _commonest_share(counts: Counts) -> float:
    """Estimate the fraction of rows that have the most common key.

    Keys were counted in bins by their hash. The fullest bin holds the most common key plus an average share of the
    other keys, which is subtracted.
    """
    bins = [counts[f"{KEY_BIN}{number}"] for number in range(KEY_BINS)]
    total, most = sum(bins), max(bins)
    return (most - (total - most) / (KEY_BINS - 1)) / total if most >= _FEWEST_HOT_WRITES else 0


def _savings(sums: Counter[str], counts: Counts) -> WriteSavings:
    """Estimate the savings. Compression was tried on some rows of over one unit, and is assumed to do as well on the
    rest.
    """
    units, before = sums["units_of_kept_rows"] or 1, sums["units_before_compressing"] or 1
    gain = (sums["units_before_compressing"] - sums["units_after_compressing"]) / before
    saved = {name.removeprefix(COMPRESSIBLE): size for name, size in counts.items() if name.startswith(COMPRESSIBLE)}
    columns = [
        name for name, size in Counter(saved).most_common() if gain and size > _SIGNIFICANT_SHARE * sum(saved.values())
    ]
    trimmed = sums["near_boundary"]
    return WriteSavings(trimmed, trimmed / units, gain * sums["units_of_large_rows"] / units, tuple(columns))


def _notes(plan: TablePlan, sums: Counter[str], counts: Counts, estimated: dict[str, Any] | None) -> Iterator[str]:
    if estimated:
        rarity, share = max(counts[Count.READ] // 3, 1), estimated["ring_share"]
        missed = f"an oversized row, a TTL or an odd value that is rarer than about 1 row in {rarity:,}"
        if share < 1 and plan.source.clustering_key:
            missed += f", and any wide or hot partition outside the {share * 100:.3g}% of the ring that was counted"
        yield f"A sample can miss {missed}. --full reads every row."
        if estimated["rows"]["high"] is None:
            yield "A partition was too wide to count to its end, so the estimates are too low and have no upper bound."
    if counts[Count.UNKNOWN_EXPIRY] and (plan.source.default_ttl or sums["expiring"]):
        unknown = counted(counts[Count.UNKNOWN_EXPIRY])
        yield f"The source hides some expiries of {unknown}, which may cost more than is shown."
    if plan.mode is Mode.AGE_OUT:
        yield "The table ages out, so nothing is copied."
    elif (extra := sums["if_charged_whole"] / (sums["backfill_write_units"] or 1)) > _SIGNIFICANT_SHARE:
        yield (
            "Some large rows take several statements. If the service charges each of them as the whole row, which "
            f"its documentation leaves open, the backfill takes {extra:.0%} more units."
        )
