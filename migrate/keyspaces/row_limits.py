"""The rows that the service cannot hold, found before any part of them is sent."""

import numpy as np

from migrate.cql.batch import Batch
from migrate.cql.cells import Cells, sum_groups
from migrate.cql.kernels import Bools, Ints
from migrate.cql.schema import Kind
from migrate.cql.types import CqlType
from migrate.keyspaces import limits
from migrate.keyspaces.meter import Meter, raw_sizes
from migrate.keyspaces.sizing import STORAGE_OVERHEAD

_SHORTEST_HUGE_VARINT = 16  # bytes


def encoded_sizes(meter: Meter, batch: Batch, ttl_enabled: bool = False) -> Ints:
    """What each entry is charged by. With `ttl_enabled`, rows that never expire carry TTL metadata too."""
    if batch.part.static:
        return meter.static_sizes(batch.part.columns, batch.cells)
    return meter.row_sizes(batch.part.columns, batch.cells, ttl_enabled or batch.expiring)


def past_limits(meter: Meter, batch: Batch, sizes: Ints, ttl_enabled: bool) -> dict[int, str]:
    """The reason for each row that breaks a limit. `sizes` are those of `encoded_sizes` without `ttl_enabled`."""
    columns, cells = batch.part.columns, batch.cells
    # Whether rows that never expire carry TTL metadata is not documented, so near the limit assume that they do.
    if ttl_enabled and sizes.max(initial=0) > limits.ROW_BYTES // 8:
        sizes = encoded_sizes(meter, batch, ttl_enabled=True)
    measures = [
        ("static data", sizes, limits.STATIC_BYTES)
        if batch.part.static
        else ("row", sizes + STORAGE_OVERHEAD, limits.ROW_BYTES),
        ("partition key", raw_sizes(columns, cells, Kind.PARTITION), limits.PARTITION_KEY_BYTES),
        ("clustering key", raw_sizes(columns, cells, Kind.CLUSTERING), limits.CLUSTERING_KEY_BYTES),
    ]
    reasons = {
        row: f"oversized {what}: {measured[row]:,} bytes, and the limit is {limit:,}"
        for what, measured, limit in measures
        for row in np.flatnonzero(measured > limit).tolist()
    }
    for index, column in enumerate(columns):
        if any(inner.name == "varint" for inner in column.type.walk()):
            for row in np.flatnonzero(_huge_varints(cells[:, index], column.type)).tolist():
                reasons.setdefault(row, f"{column.name} holds a varint outside the service's range of ±10^38")
    return reasons


def _huge_varints(cells: Cells, type: CqlType) -> Bools:
    huge = np.zeros(len(cells), bool)
    rows = np.flatnonzero(cells.lengths >= _SHORTEST_HUGE_VARINT)
    if type.name == "varint":
        numbers = (int.from_bytes(value or b"", signed=True) for value in cells[rows].tolist())
        huge[rows] = [abs(number) > limits.VARINT_MAGNITUDE for number in numbers]
    elif type.args and type.name != "vector" and len(rows):
        members, counts = cells[rows].members(type)
        found = np.sum([_huge_varints(members[:, index], inner) for index, inner in enumerate(type.args)], axis=0)
        huge[rows] = sum_groups(found, counts) > 0
    return huge
