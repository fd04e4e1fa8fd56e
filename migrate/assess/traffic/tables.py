"""Adds up the traffic of each table and of its busiest partition keys."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from migrate.assess.traffic.peaks import BusiestSeconds, Peak
from migrate.assess.traffic.plans import Usage
from migrate.assess.traffic.rates import TableRates
from migrate.assess.traffic.summary import HotKey
from migrate.cql.batch import TablePart
from migrate.cql.cells import Cells
from migrate.cql.kernels import Hashes, Ints, Times
from migrate.cql.schema import Schema
from migrate.keyspaces import limits

_MOST_KEPT_KEYS = 10_000
_SIDES = ("read", "write")
_LIMITS = (limits.PARTITION_READ_UNITS, limits.PARTITION_WRITE_UNITS)


@dataclass
class _Totals:
    """The reads, or the writes, of one table."""

    number: int
    operations: float = 0
    billed_units: float = 0
    repriced: float = 0  # writes in logged batches, or reads at half price
    expiring: float = 0
    inserts: int = 0
    inserted_bytes: int = 0
    is_measured: bool = False  # whether the schema had the table
    spans_rows: bool = False


class TableTally:
    """`keeps_keys` makes it remember the values of busy keys, so that a hot one can be named."""

    def __init__(self, keeps_keys: bool) -> None:
        self._totals: dict[tuple[str, bool], _Totals] = defaultdict(lambda: _Totals(len(self._totals)))
        self._tables, self._keys = BusiestSeconds(), BusiestSeconds()
        self._keeps_keys = keeps_keys
        self._values: dict[int, bytes] = {}
        self._weights: Counter[int] = Counter()

    def add(self, usage: Usage, seconds: Ints, prices: Times) -> None:
        """`prices` are 2 for a write in a logged batch, 0.5 for a read at LOCAL_ONE, and otherwise 1."""
        totals, billed = self._totals[usage.table, usage.is_write], usage.units * prices
        operations = np.ones(len(seconds)) if usage.is_write else usage.units.astype(float)
        totals.operations += operations.sum()
        totals.billed_units += billed.sum()
        totals.repriced += operations[prices != 1].sum()
        totals.spans_rows |= usage.spans_rows
        if usage.expiring is not None:
            totals.is_measured = True
            totals.expiring += usage.expiring.sum()
        if usage.inserted_bytes is not None:
            totals.inserts += len(seconds)
            totals.inserted_bytes += int(usage.inserted_bytes.sum())
        self._tables.add(totals.number, seconds, np.zeros(len(seconds), np.uint64), billed)
        if usage.partitions is not None:
            hashes = usage.partitions.hashes()
            self._keys.add(totals.number, seconds, hashes, billed)
            if self._keeps_keys:
                self._keep_busiest(usage.partitions, hashes, billed)

    def advance(self, second: int) -> None:
        self._tables.advance(second)
        self._keys.advance(second)

    def rates(self, seconds: float, scale: float) -> dict[str, TableRates]:
        """Return each table's rates. Those of a key are not scaled, since its requests may all go to a few nodes."""
        tables, keys, none = self._tables.peaks(), self._keys.peaks(), [Peak(0, 0, 0)]
        found = {}
        for name in dict.fromkeys(name for name, _ in self._totals):
            reads, writes = (self._totals.get((name, side), _Totals(-1)) for side in (False, True))
            peak_reads, peak_writes = (
                scale * tables.get(each.number, none)[0].amount * _ratio(each.operations, each.billed_units)
                for each in (reads, writes)
            )
            found[name] = TableRates(
                writes=float(writes.operations * scale / seconds),
                reads=float(reads.operations * scale / seconds),
                local_one_share=_ratio(reads.repriced, reads.operations),
                logged_batch_share=_ratio(writes.repriced, writes.operations),
                units_per_write=_ratio(writes.billed_units, writes.operations + writes.repriced) or None,
                row_bytes=_ratio(writes.inserted_bytes, writes.inserts) or None,
                expiring_share=_ratio(writes.expiring, writes.operations) if writes.is_measured else None,
                reads_span_rows=reads.spans_rows,
                peak_writes=peak_writes,
                peak_reads=peak_reads,
                hottest_key_write_units=keys.get(writes.number, none)[0].amount,
                hottest_key_reads=keys.get(reads.number, none)[0].amount,
            )
        return found

    def peak_units(self, scale: float) -> dict[tuple[str, bool], float]:
        """Return the units in the busiest second, by a table's name and whether they are of writes."""
        peaks = self._tables.peaks()
        return {key: scale * peaks[totals.number][0].amount for key, totals in self._totals.items()}

    def hot_keys(self, schema: Schema) -> list[HotKey]:
        """Return the keys that passed a partition's limit in some second, the busiest first."""
        peaks, tables = self._keys.peaks(), {table.full_name: table for table in schema.tables()}
        found = []
        for (name, is_write), totals in self._totals.items():
            for peak in peaks.get(totals.number, ()):
                if peak.amount > _LIMITS[is_write]:
                    table, packed = tables[name], self._values.get(peak.key)
                    key = packed and TablePart(table).describe(
                        Cells.of([packed]).fields(len(table.partition_key)).row(0)
                    )
                    found.append(HotKey(name, _SIDES[is_write], peak.amount, peak.second, key or None))
        return sorted(found, key=lambda each: -each.units)

    def _keep_busiest(self, keys: Cells, hashes: Hashes, units: Times) -> None:
        distinct, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        sums = np.bincount(inverse, units)
        for index in np.argsort(-sums)[:100]:
            key = int(distinct[index])
            self._values[key] = keys.head(2 * limits.PARTITION_KEY_BYTES).value(first[index]) or b""
            self._weights[key] = max(self._weights[key], int(sums[index]))
        if len(self._values) > _MOST_KEPT_KEYS:
            self._weights = Counter(dict(self._weights.most_common(_MOST_KEPT_KEYS // 2)))
            self._values = {key: self._values[key] for key in self._weights}


def _ratio(part: float, whole: float) -> float:
    return float(part / whole) if whole else 0
