"""Rows of the source as rows of a sample file: their keys and sizes, and never another value."""

import zlib
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from migrate.assess.sampling.doubts import doubts
from migrate.assess.sampling.key_text import key_texts
from migrate.cql.batch import NEVER, Batch, Part
from migrate.cql.cells import Cells
from migrate.cql.kernels import Ints
from migrate.cql.schema import Kind
from migrate.keyspaces import limits
from migrate.keyspaces.meter import raw_sizes, read_units, write_units
from migrate.keyspaces.row_limits import encoded_sizes, past_limits
from migrate.keyspaces.sizing import STORAGE_OVERHEAD
from migrate.load.stages import Stager
from migrate.load.statements import Templates
from migrate.plan.table_plan import TablePlan
from migrate.state.parquet import versioned

SIZES = "sizes"
SCHEMA = versioned(
    "sample",
    1,
    [
        ("primary_key", pa.string()),
        ("row_bytes", pa.int64()),  # null, like the row's other figures, in a partition that has only statics
        ("static_bytes", pa.int64()),  # on one row of each partition that has statics
        ("partition_key_bytes", pa.int64()),
        ("clustering_key_bytes", pa.int64()),
        ("timestamp_bytes", pa.int64()),
        ("compressed_bytes", pa.int64()),
        ("write_units", pa.int64()),
        ("read_units", pa.int64()),
        ("statements", pa.int64()),
        ("copy_write_units", pa.int64()),  # 0 if the row is rejected
        ("static_copy_write_units", pa.int64()),
        ("expires", pa.bool_()),
        ("oversized", pa.bool_()),
        ("reason", pa.string()),
    ],
)
COMPRESSIBLE = "compressible "  # followed by a column's name, in a receipt's counts

_COMPRESSION_BUDGET = 16 * 2**20  # bytes of one table in one worker
_WORTH_COMPRESSING = 256
_UNIT_BYTES = 1024


def numbers(rows: pa.Table, name: str) -> Ints:
    """A column of a sample, with 0 for null."""
    column: Ints = rows[name].fill_null(0).to_numpy()
    return column


def stored_bytes(rows: pa.Table) -> tuple[Ints, Ints]:
    """What each row, and the statics listed with it, take up on the target."""
    return (
        (numbers(rows, "row_bytes") + STORAGE_OVERHEAD) * (numbers(rows, "copy_write_units") > 0),
        numbers(rows, "static_bytes") * (numbers(rows, "static_copy_write_units") > 0),
    )


class Measurer:
    def __init__(self, plan: TablePlan) -> None:
        self._plan = plan
        self._keys = Part(plan.source)
        self._stagers = {
            static: Stager(Templates(Part(plan.target, static)), limits.COLUMNS_PER_WRITE_WITH_TTL)
            for static in (False, True)
        }
        self._left_to_compress = _COMPRESSION_BUDGET

    def measure(self, keys: Cells, batches: Iterable[tuple[Batch, Ints]], counts: Counter[str]) -> pa.Table:
        """One row for each primary key. Each batch comes with the places in `keys` to which its entries belong."""
        figures = {field.name: np.full(len(keys), -1) for field in SCHEMA if field.type == pa.int64()}
        expires, oversized = np.zeros((2, len(keys)), bool)
        reasons: dict[int, list[str]] = {}
        for source, places in batches:
            batch, kept = self._plan.apply(source)
            if not len(batch):
                continue
            places, sizes = places[kept], encoded_sizes(self._plan.meter, batch)
            rejected = self._rejected(batch, sizes)
            for name, values in self._figures(batch, sizes, rejected, counts).items():
                figures[name][places] = values
            expires[places] |= batch.expiring
            for row, reason in (doubts(batch) | rejected).items():
                reasons.setdefault(int(places[row]), []).append(reason)
                oversized[places[row]] |= reason.startswith("oversized")
        columns = {name: pa.array(values, mask=values < 0) for name, values in figures.items()}
        columns |= {"primary_key": key_texts(self._keys, keys), "reason": _texts(reasons, len(keys))}
        return pa.table(columns | {"expires": expires, "oversized": oversized}, schema=SCHEMA)

    def _rejected(self, batch: Batch, sizes: Ints) -> dict[int, str]:
        ttl_enabled = bool(self._plan.target.default_ttl or batch.expiring.any())
        unkeyed = np.flatnonzero(~batch.keys.present.all(axis=1)).tolist()
        reasons = dict.fromkeys(unkeyed, "part of the primary key is null")
        return reasons | past_limits(self._plan.meter, batch, sizes, ttl_enabled)

    def _figures(self, batch: Batch, sizes: Ints, rejected: Mapping[int, str], counts: Counter[str]) -> dict[str, Ints]:
        columns, cells = batch.part.columns, batch.cells
        statements, units = self._as_sent(batch, sizes)
        units[list(rejected)] = 0
        figures = {"partition_key_bytes": raw_sizes(columns, cells, Kind.PARTITION)}
        if batch.part.static:
            return figures | {"static_bytes": sizes, "static_copy_write_units": units}
        meter = self._plan.meter
        other_way = encoded_sizes(replace(meter, client_timestamps=not meter.client_timestamps), batch)
        return figures | {
            "row_bytes": sizes,
            "clustering_key_bytes": raw_sizes(columns, cells, Kind.CLUSTERING),
            "timestamp_bytes": np.abs(other_way - sizes),
            "compressed_bytes": self._compressed(batch, sizes, counts),
            "write_units": write_units(sizes),
            "read_units": read_units(sizes),
            "statements": statements,
            "copy_write_units": units,
        }

    def _as_sent(self, batch: Batch, sizes: Ints) -> tuple[Ints, Ints]:
        """How many statements `copy` sends for each entry, and their units, each charged by the cells that it holds."""
        stager, present = self._stagers[batch.part.static], batch.values.present
        stages = stager.stages(batch, present)
        statements = np.bincount(np.concatenate([stage.rows for stage in stages]), minlength=len(batch))
        if statements.max() <= 1 or sizes.max() <= _UNIT_BYTES:
            return statements, statements * write_units(sizes)
        # The last stages hold pieces of collections whose elements expire at different times, after their keys.
        whole = len(stager.stages(batch, present & (batch.expiries >= 0))) if batch.uneven else len(stages)
        units = np.zeros(len(batch), np.int64)
        for number, stage in enumerate(stages):
            columns = batch.part.columns if number < whole else batch.part.keys
            cells = stage.bound.cells
            if batch.part.static:
                sent = self._plan.meter.static_sizes(columns, cells)
            else:
                sent = self._plan.meter.row_sizes(columns, cells, stage.expiries < NEVER)
            units[stage.rows] += write_units(sent + cells[:, len(columns) :].sizes.sum(axis=1))
        return statements, units

    def _compressed(self, batch: Batch, sizes: Ints, counts: Counter[str]) -> Ints:
        """Sizes with large text and blob cells deflated, of rows that could then cost less. -1 where not measured."""
        compressed = np.full(len(batch), -1)
        large = np.flatnonzero((sizes > _UNIT_BYTES) & (sizes <= limits.ROW_BYTES))
        large = large[np.cumsum(sizes[large]) <= self._left_to_compress]
        self._left_to_compress -= int(sizes[large].sum())
        compressed[large] = sizes[large]
        for index, column in enumerate(batch.part.values):
            if len(large) and column.type.name in ("text", "ascii", "blob"):
                rows = large[batch.values.lengths[large, index] >= _WORTH_COMPRESSING]
                values = filter(None, batch.values[rows, index].tolist())
                saved = np.array([max(len(value) - len(zlib.compress(value)), 0) for value in values], np.int64)
                compressed[rows] -= saved
                counts[COMPRESSIBLE + column.name] += int(saved.sum())
        return compressed


def _texts(reasons: Mapping[int, list[str]], count: int) -> pa.Array:
    picks = np.full(count, -1)
    picks[list(reasons)] = np.arange(len(reasons))
    texts = pa.array(["; ".join(dict.fromkeys(each)) for each in reasons.values()], pa.string())
    return texts.take(pa.array(picks, mask=picks < 0))
