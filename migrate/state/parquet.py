"""Reading and writing the toolkit's Parquet files. Each file's metadata names its format and that format's version."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby, islice
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from migrate.cql.cells import Cells, offsets
from migrate.cql.kernels import Bools, Ints
from migrate.state.files import StoredFileError, atomic_write
from migrate.state.units import KeyList

_FORMAT, _VERSION = b"keyspaces_migrate.format", b"keyspaces_migrate.version"
_KEYS_PER_UNIT = 5_000
_FILE_BYTES = 2**30  # pyarrow cannot put a file of over 98 GB in S3
_BATCH_ROWS, _BATCH_BYTES = 2**16, 2**25
_PLAIN = {"use_dictionary": False, "write_statistics": False}  # keys and hashes never repeat, so both only cost time


def versioned(format: str, version: int, fields: Iterable[tuple[str, pa.DataType]]) -> pa.Schema:
    """Return a schema that is labelled with the name and the version of its format."""
    return pa.schema(fields, metadata={_FORMAT: format, _VERSION: str(version)})


def writer(file: Path | IO[bytes], schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(file, schema, **_PLAIN)


def write(path: Path, schema: pa.Schema, tables: Iterable[pa.Table], rows_per_group: int | None = None) -> int:
    """Write the tables to one file, which appears only once it is whole. Returns the number of rows."""
    rows = 0
    with atomic_write(path) as file, writer(file, schema) as out:
        for table in tables:
            if len(table):
                out.write_table(table if table.schema == schema else table.cast(schema), rows_per_group)
                rows += len(table)
    return rows


def in_files(tables: Iterable[pa.Table]) -> Iterator[Iterator[pa.Table]]:
    """Split a stream of tables into groups that each fit one file. Use up each group before taking the next."""
    size = 0

    def file_number(table: pa.Table) -> int:
        nonlocal size
        size += int(table.nbytes)
        return size // _FILE_BYTES

    return (run for _, run in groupby(tables, file_number))


def encode(table: pa.Table) -> bytes:
    """Return the bytes of a Parquet file that holds the table."""
    out = pa.BufferOutputStream()
    pq.write_table(table, out, **_PLAIN)
    return bytes(out.getvalue())


def merge(paths: Sequence[Path], into: Path) -> int:
    """Join files of one format and version into one. Returns the number of rows."""
    with opened(paths[0]) as first:
        return write(into, first.schema_arrow, read(paths, first.schema_arrow))


def write_key_lists(path: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> list[KeyList]:
    """Write keys to a file, and return a `KeyList` for each unit of work that they make."""
    write(path, schema, tables, _KEYS_PER_UNIT)
    with opened(path) as file:
        return [KeyList(path, group) for group in range(file.num_row_groups)]


def count_rows(path: Path, expected: pa.Schema) -> int:
    with opened(path, expected) as file:
        return int(file.metadata.num_rows)


def read(paths: Iterable[Path], expected: pa.Schema, columns: list[str] | None = None) -> Iterator[pa.Table]:
    """Yield the files' rows in pieces. Columns that an earlier version of the format lacked are null."""
    wanted = pa.schema([expected.field(name) for name in columns or expected.names], expected.metadata)
    for path in paths:
        with opened(path, expected) as file:
            yield from read_groups(file, range(file.num_row_groups), wanted)


def read_groups(file: pq.ParquetFile, groups: Iterable[int], wanted: pa.Schema) -> Iterator[pa.Table]:
    """Yield the `wanted` columns of these row groups, in pieces that stay small even if the rows are large."""
    stored = [name for name in wanted.names if name in file.schema_arrow.names]
    for run, rows, size in _runs(file.metadata, groups):
        batch_rows = min(rows * _BATCH_BYTES // max(size, 1) + 1, _BATCH_ROWS)
        for batch in file.iter_batches(batch_rows, run, stored, use_threads=False):
            yield widened(pa.Table.from_batches([batch]), wanted)


def _runs(footer: pq.FileMetaData, groups: Iterable[int]) -> Iterator[tuple[list[int], int, int]]:
    """Yield lists of row groups to read together, with their rows and bytes. pyarrow holds all that it is given."""
    run, rows, size = [], 0, 0
    for number in groups:
        group = footer.row_group(number)
        run.append(number)
        rows, size = rows + group.num_rows, size + group.total_byte_size
        if size >= _BATCH_BYTES:
            yield run, rows, size
            run, rows, size = [], 0, 0
    if run:
        yield run, rows, size


def widened(table: pa.Table, fields: Iterable[pa.Field]) -> pa.Table:
    """Return the table with a column of nulls for each of these fields that it lacks."""
    for at, field in enumerate(fields):
        if field.name not in table.column_names:
            table = table.add_column(at, field, pa.nulls(len(table), field.type))
    return table


def first_rows(tables: Iterable[pa.Table], count: int) -> list[dict[str, Any]]:
    """Return the first `count` rows, reading no more of `tables` than that takes."""
    return list(islice((row for table in tables for row in table.slice(0, count).to_pylist()), count))


def read_key_list(keys: KeyList) -> pa.Table:
    if keys.entries is not None:
        return keys.entries
    with opened(keys.path, footer=_footer(keys.path)) as file:
        return file.read_row_group(keys.group, use_threads=False)


@lru_cache(maxsize=256)
def _footer(path: Path) -> pq.FileMetaData:
    """Return a file's metadata. It describes every key list, so parsing it for each would take quadratic time."""
    with opened(path) as file:
        return file.metadata


@contextmanager
def opened(
    path: Path, expected: pa.Schema | None = None, footer: pq.FileMetaData | None = None
) -> Iterator[pq.ParquetFile]:
    """Open a file, and raise an InputError if it is missing, is damaged, or has a format that is not `expected`."""
    try:
        with pq.ParquetFile(path, metadata=footer) as file:
            if expected is not None and not _readable(file.schema_arrow.metadata or {}, expected.metadata):
                raise StoredFileError(path, "is not in a format that this release reads. Upgrade keyspaces-migrate.")
            yield file
    except (OSError, pa.ArrowInvalid) as error:
        raise StoredFileError(path, f"is missing or damaged: {error}. Restore it, or start in a new --dir.") from error


def _readable(found: dict[bytes, bytes], ours: dict[bytes, bytes]) -> bool:
    versions = [b"%d" % number for number in range(1, int(ours[_VERSION]) + 1)]
    return found.get(_FORMAT) == ours[_FORMAT] and found.get(_VERSION) in versions


def binary_column(packed: Cells) -> pa.Array:
    """Wrap the result of `Cells.pack` as an Arrow array, without copying it."""
    bounds = pa.py_buffer(offsets(packed.lengths).astype(np.int32))
    return pa.Array.from_buffers(pa.binary(), len(packed), [None, bounds, pa.py_buffer(packed.data)])


def key_cells(column: pa.ChunkedArray, width: int) -> Cells:
    """Unpack a column of stored keys, each of which has `width` parts."""
    return Cells.of(column.to_pylist()).fields(width)


def list_column(values: Ints, counts: Ints, null: Bools) -> pa.Array:
    """Make a column of lists from their joined values, the length of each list, and a mask of the null ones."""
    buffers = [pa.py_buffer(np.packbits(~null, bitorder="little")), pa.py_buffer(offsets(counts).astype(np.int32))]
    return pa.Array.from_buffers(pa.list_(pa.int64()), len(counts), buffers, children=[pa.array(values)])
