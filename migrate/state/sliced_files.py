"""Parquet files whose rows are grouped by key, so that a reader can take its share of the keys and skip the rest.

A hash of its key puts each row in one of 256 slices. Each row group holds some adjacent slices, and the footer says
which. To any other reader this is an ordinary file of its format.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from migrate.state import key_hashes, parquet
from migrate.state.files import atomic_write
from migrate.state.key_hashes import SLICE_BITS

SLICES = 2**SLICE_BITS.width

_FOOTER_KEY = b"keyspaces_migrate.slices"  # the first and the last slice of each row group, as JSON
_FEWEST_GROUP_ROWS = 4096  # each row group adds to the footer, which every reader has to fetch
_MERGE_STEPS = 32


def share(number: int, count: int) -> range:
    """Return the slices of one of `count` readers, which together have each slice once."""
    return range(SLICES * number // count, SLICES * (number + 1) // count)


def write(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> int:
    """Write a temporary file, and return its number of rows. Each table is sorted by itself, so fewer are better."""
    bounds, rows = [], 0
    with atomic_write(path, durable=False) as file, parquet.writer(file, schema) as out:
        for table in filter(len, tables):
            ordered, starts = key_hashes.sorted_by_part(table.cast(schema), SLICE_BITS, SLICES)
            for first, last in _row_groups(np.diff(starts).tolist()):
                group = ordered.slice(starts[first], starts[last + 1] - starts[first])
                out.write_table(group, len(group))
                bounds.append((first, last))
            rows += len(table)
        out.add_key_value_metadata({_FOOTER_KEY: json.dumps(bounds)})
    return rows


def _row_groups(sizes: Sequence[int]) -> Iterator[tuple[int, int]]:
    """Given the rows of each slice, yield the first and the last slice of each row group."""
    held: list[int] = []
    rows = 0
    for number, size in enumerate(sizes):
        if size:
            held.append(number)
            rows += size
        if held and (rows >= _FEWEST_GROUP_ROWS or number == SLICES - 1):
            yield held[0], held[-1]
            held, rows = [], 0


def groups_with(footer: pq.FileMetaData, slices: range) -> list[int]:
    """Return the numbers of the row groups that may have rows of these slices."""
    bounds = json.loads(footer.metadata[_FOOTER_KEY])
    return [number for number, (first, last) in enumerate(bounds) if first < slices.stop and last >= slices.start]


def byte_ranges(footer: pq.FileMetaData, groups: Iterable[int]) -> list[range]:
    """Return where these row groups are in the file. Adjacent ones make one range."""
    ranges: list[range] = []
    for group in map(footer.row_group, groups):
        first, last = group.column(0), group.column(group.num_columns - 1)
        start = ranges.pop().start if ranges and ranges[-1].stop == first.data_page_offset else first.data_page_offset
        ranges.append(range(start, last.data_page_offset + last.total_compressed_size))
    return ranges


def read(path: Path, schema: pa.Schema, slices: range, footer: pq.FileMetaData | None = None) -> Iterator[pa.Table]:
    """Yield the rows of these slices. Only the footer and their `byte_ranges` are read."""
    with parquet.opened(path, schema, footer) as file:
        for table in parquet.read_groups(file, groups_with(file.metadata, slices), schema):
            numbers = key_hashes.part_numbers(table, SLICE_BITS, SLICES)
            yield table.filter((numbers >= slices.start) & (numbers < slices.stop))


def merge(paths: Sequence[Path], into: Path) -> int:
    """Join files of one format into one that has each slice in one place. Returns the number of rows."""
    footers = []
    for path in paths:
        with parquet.opened(path) as file:
            schema = file.schema_arrow
            footers.append(file.metadata)
    schema = schema.with_metadata({key: value for key, value in schema.metadata.items() if key != _FOOTER_KEY})

    def rows_of(slices: range) -> pa.Table:
        found = (read(path, schema, slices, footer) for path, footer in zip(paths, footers, strict=True))
        return pa.concat_tables([schema.empty_table(), *(table for tables in found for table in tables)])

    return write(into, schema, (rows_of(share(step, _MERGE_STEPS)) for step in range(_MERGE_STEPS)))
