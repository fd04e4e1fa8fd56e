"""Dividing stored rows by a hash of their keys, so that all rows with one key end up in the same part.

Rows can be divided several times over, and each division uses other bits of the hash. Otherwise the rows of one part
would all fall into the same few parts of the next division.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from migrate.cql.cells import Cells, offsets
from migrate.cql.kernels import Hashes, Ints

_GATHERED_BYTES, _MOST_GATHERED_BYTES = 2**25, 2**26
_PIECE_BYTES = 2**20


class Bits(NamedTuple):
    """Some adjacent bits of a key's hash."""

    lowest: int
    width: int


SLICE_BITS = Bits(56, 8)  # for the row groups of a sliced file, which is stored, so they must never change
FIRST_SPILL_BITS, SECOND_SPILL_BITS = Bits(18, 18), Bits(0, 18)  # for the temporary files of a join


def hashes_of(keys: pa.ChunkedArray) -> Hashes:
    """Hash stored keys, as `Cells.hashes` does the packed keys of a batch."""
    hashes = [np.empty(0, np.uint64)]
    for chunk in filter(len, keys.cast(pa.binary()).chunks):
        _, bounds_buffer, data = chunk.buffers()
        bounds = np.frombuffer(bounds_buffer, np.int32, len(chunk) + 1, 4 * chunk.offset).astype(np.int64)
        hashes.append(Cells(np.frombuffer(data, np.uint8), bounds[:-1], np.diff(bounds)).hashes())
    return np.concatenate(hashes)


def part_numbers(table: pa.Table, bits: Bits, parts: int) -> Ints:
    """Return the part that each row belongs to, from 0 to `parts` - 1."""
    hashes = hashes_of(table["key"]).view(np.int64)
    return np.asarray(((hashes >> bits.lowest) & (2**bits.width - 1)) % parts)


def divided(tables: Iterable[pa.Table], bits: Bits, parts: int) -> Iterator[tuple[int, pa.Table]]:
    """Yield the rows in pieces, each with the number of its part. More are gathered for more parts."""
    for table in gathered(tables, min(max(parts * _PIECE_BYTES, _GATHERED_BYTES), _MOST_GATHERED_BYTES)):
        ordered, starts = sorted_by_part(table, bits, parts)
        for number in np.flatnonzero(np.diff(starts)).tolist():
            yield number, ordered.slice(starts[number], starts[number + 1] - starts[number])


def sorted_by_part(table: pa.Table, bits: Bits, parts: int) -> tuple[pa.Table, Ints]:
    """Return the rows in the order of their parts, and where each part starts, followed by where the last ends."""
    numbers = part_numbers(table, bits, parts)
    # numpy sorts 16-bit numbers in linear time.
    order = np.argsort(numbers.astype(np.uint16) if parts <= 2**16 else numbers, kind="stable")
    return table.take(order), offsets(np.bincount(numbers, minlength=parts))


def gathered(tables: Iterable[pa.Table], least_bytes: int = _GATHERED_BYTES) -> Iterator[pa.Table]:
    """Join small tables, because each piece has a fixed cost wherever it goes."""
    held, size = [], 0
    for table in tables:
        held.append(table)
        size += table.nbytes
        if size >= least_bytes:
            yield pa.concat_tables(held)
            held, size = [], 0
    if held:
        yield pa.concat_tables(held)
