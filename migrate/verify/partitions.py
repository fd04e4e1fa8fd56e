"""Rewriting a large set of rows as partitions by key, each of which is small enough to be joined in memory."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

import pyarrow as pa
import pyarrow.parquet as pq

from migrate.state import key_hashes, parquet
from migrate.state.files import disk_error

# A join holds about 150 bytes a row. A table of medium size gets smaller partitions, and so needs less memory.
_MOST_ROWS, _FEWEST_ROWS, _USUAL_PARTITIONS = 2_000_000, 125_000, 16
_MOST_AT_ONCE = 128  # each takes an open file, and a share of every batch of rows

Partitions = Mapping[int, Sequence[Path]]  # the files of each partition that has rows


def partition_counts(rows: int) -> tuple[int, int]:
    """Return into how many partitions to divide this many rows, and into how many to divide each of those again.

    There are never more than these two divisions, so a join reads each row at most three times.
    """
    total = max(math.ceil(rows / _MOST_ROWS), min(rows // _FEWEST_ROWS + 1, _USUAL_PARTITIONS))
    if total <= _MOST_AT_ONCE:
        return total, 1
    first = max(math.isqrt(total), _MOST_AT_ONCE)
    return first, math.ceil(total / first)


def write_partitions(
    paths: Sequence[Path], schema: pa.Schema, bits: key_hashes.Bits, count: int, folder: Path
) -> Partitions:
    """Read the files once, and write their rows to `count` partitions somewhere under `folder`."""
    found: dict[int, list[Path]] = defaultdict(list)
    try:
        # A writer keeps a description of all that it has written in memory, so the files must not grow for ever.
        for tables in parquet.in_files(parquet.read(paths, schema)):
            own = Path(mkdtemp(dir=folder))
            with ExitStack() as stack:
                writers: dict[int, pq.ParquetWriter] = {}
                for number, rows in key_hashes.divided(tables, bits, count):
                    if number not in writers:
                        found[number].append(own / f"{number}.parquet")
                        writers[number] = stack.enter_context(parquet.writer(found[number][-1], rows.schema))
                    writers[number].write_table(rows)
    except OSError as error:
        raise disk_error(folder, error) from error
    pa.default_memory_pool().release_unused()  # Arrow would keep 250 MB that DuckDB cannot use.
    return found
