"""The loops over raw bytes that numpy cannot express, compiled to machine code.

They do not check bounds, so callers must pass only positions that `walk` has found.
"""

import numpy as np
from numpy.typing import NDArray

from migrate.cql.native import kernel as kernel
from migrate.cql.native import load_kernels as load_kernels

Bytes = NDArray[np.uint8]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Hashes = NDArray[np.uint64]
Times = NDArray[np.float64]

# The types of parameters: contiguous bytes, a column of integers, and a grid of rows by columns.
DATA, INTS, GRID = "u1[::1]", "i8[:]", "i8[:, :]"


@kernel(DATA, INTS, INTS, INTS, "i8[::1]", "i8[::1]")
def walk(data: Bytes, begins: Ints, ends: Ints, counts: Ints, starts: Ints, lengths: Ints) -> int:
    """Find `counts[i]` length-prefixed cells between `begins[i]` and `ends[i]`, and fill `starts` and `lengths`.

    A cell that does not fit in its span is made null. Returns the number of such cells.
    """
    cell = 0
    short = 0
    for span in range(len(begins)):
        at = begins[span]
        end = ends[span]
        for _ in range(counts[span]):
            length = -1
            if at + 4 > end:
                short += 1
            else:
                if data[at] < 128:
                    length = 0
                    for k in range(4):
                        length = (length << 8) | int(data[at + k])
                at += 4
                if at + length > end:
                    short += 1
                    length = -1
                    at = end
            starts[cell] = at
            lengths[cell] = length
            cell += 1
            if length > 0:
                at += length
    return short


@kernel(DATA, INTS, INTS, "i8[::1]")
def read_integers(data: Bytes, starts: Ints, lengths: Ints, out: Ints) -> None:
    """Read each cell as a signed big-endian integer. Null and empty cells give 0, and those over eight bytes wrap."""
    for i in range(len(starts)):
        value = 0
        if lengths[i] > 0 and data[starts[i]] > 127:
            value = -1
        for k in range(lengths[i]):
            value = (value << 8) | int(data[starts[i] + k])
        out[i] = value


@kernel(INTS, "i8[::1]")
def count_digits(values: Ints, out: Ints) -> None:
    """Count the decimal digits of each value, without its sign or trailing zeros. The count is at least one."""
    ten = np.uint64(10)
    for i in range(len(values)):
        rest = np.uint64(-values[i] if values[i] < 0 else values[i])
        while rest >= ten and rest % ten == 0:
            rest //= ten
        digits = 1
        while rest >= ten:
            rest //= ten
            digits += 1
        out[i] = digits


@kernel(GRID, "i8[::1]")
def add_up_sizes(lengths: Ints, out: Ints) -> None:
    """Add up the lengths of the cells in each row. numpy can do that too, but is slow with many short rows."""
    for row in range(lengths.shape[0]):
        total = 0
        for column in range(lengths.shape[1]):
            total += max(lengths[row, column], 0)
        out[row] = total


def _mixed(state: np.uint64) -> np.uint64:
    """The finalizer of SplitMix64."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@kernel("u8[::1]", "u8[::1]")
def mix(values: Hashes, out: Hashes) -> None:
    for i in range(len(values)):
        out[i] = _mixed(values[i])


@kernel(DATA, INTS, INTS, "u8[::1]")
def hash_bytes(data: Bytes, starts: Ints, lengths: Ints, out: Hashes) -> None:
    """Hash each cell: its length and then each eight bytes go through the finalizer of SplitMix64.

    Stored fingerprints depend on this hash, so it must never change.
    """

    def absorb(state: np.uint64, at: int, size: int) -> np.uint64:
        word = np.uint64(0)
        for k in range(size):
            word |= np.uint64(data[np.uint64(at + k)]) << np.uint64(8 * k)
        return _mixed(state ^ word)

    # Each step of a hash depends on the one before. To keep the processor busy, eight cells are hashed in turn for
    # as long as all of them have whole words left.
    for first in range(0, len(starts), 8):
        last = min(first + 8, len(starts))
        shared = lengths[first]
        for i in range(first, last):
            out[i] = np.uint64(lengths[i] + 2) * np.uint64(0x9E3779B97F4A7C15)
            shared = min(shared, lengths[i])
        shared = max(shared, 0) & ~7
        for at in range(0, shared, 8):
            for i in range(np.uint64(first), np.uint64(last)):
                out[i] = absorb(out[i], starts[i] + at, 8)
        for i in range(first, last):
            state, at, end = out[i], starts[i] + shared, starts[i] + lengths[i]
            while at < end:
                state = absorb(state, at, 8) if at + 8 <= end else absorb(state, at, end - at)
                at += 8
            out[i] = state


@kernel(DATA, INTS, INTS, "u1[::1]")
def pack_cells(data: Bytes, starts: Ints, lengths: Ints, out: Bytes) -> None:
    """Write each cell after its four-byte length. This is the inverse of `walk`."""
    at = 0
    for i in range(len(starts)):
        for k in range(4):
            out[at + k] = (lengths[i] >> (24 - 8 * k)) & 255
        at += 4
        start = starts[i]
        for k in range(lengths[i]):
            out[np.uint64(at + k)] = data[np.uint64(start + k)]
        at += max(lengths[i], 0)
