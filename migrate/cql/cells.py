"""`Cells`, a set of values held as offsets and lengths into one buffer.

Values stay in the native protocol's encoding and are processed a column at a time with numpy. No Python object is made
for a value, which is where the copy's speed comes from.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from migrate.cql import kernels
from migrate.cql.kernels import Bools, Bytes, Hashes, Ints
from migrate.cql.types import CqlType

NULL = -1
UNSET = -2

Number = TypeVar("Number", np.int64, np.uint64)


@dataclass(frozen=True, slots=True)
class Cells:
    """One column of cells, or a grid of rows by columns. Indexing works as in numpy, and never copies the buffer."""

    data: Bytes
    starts: Ints
    lengths: Ints

    @classmethod
    def of(cls, values: Iterable[bytes | None]) -> Cells:
        values = list(values)
        try:
            lengths = np.fromiter(map(len, values), np.int64, len(values))  # type: ignore[arg-type]
        except TypeError:  # there is a null
            lengths = np.array([NULL if value is None else len(value) for value in values], np.int64)
        data = np.frombuffer(b"".join(filter(None, values)), np.uint8)
        return cls(data, offsets(np.maximum(lengths, 0))[:-1], lengths)

    @classmethod
    def of_rows(cls, rows: Iterable[Sequence[bytes | None]], width: int) -> Cells:
        return cls.of(chain.from_iterable(rows)).reshape(width)

    @classmethod
    def unpack(cls, buffer: bytes | memoryview, rows: int, width: int) -> Cells:
        """Index rows of length-prefixed cells, which is the layout of a result page."""
        if not 0 <= 4 * rows * width <= len(buffer):
            raise ValueError("a page claims more cells than it has room for")
        page = cls(np.frombuffer(buffer, np.uint8), np.zeros(1, np.int64), np.array([len(buffer)]))
        cells, short = page._walk(0, np.array([rows * width]))
        if short:
            raise ValueError("a page ends in the middle of a row")
        return cells.reshape(width)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Cells:
        return Cells(self.data, self.starts[index], self.lengths[index])

    def reshape(self, width: int) -> Cells:
        return Cells(self.data, self.starts.reshape(-1, width), self.lengths.reshape(-1, width))

    @property
    def present(self) -> Bools:
        return self.lengths >= 0

    @property
    def sizes(self) -> Ints:
        return np.maximum(self.lengths, 0)

    def row_sizes(self) -> Ints:
        out = np.empty(len(self), np.int64)
        kernels.add_up_sizes(self.lengths, out)
        return out

    def value(self, *index: int) -> bytes | None:
        start, length = self.starts[index], self.lengths[index]
        return None if length < 0 else self.data[start : start + length].tobytes()

    def row(self, row: int) -> tuple[bytes | None, ...]:
        return tuple(self[row].tolist())

    def rows(self) -> list[tuple[bytes | None, ...]]:
        """Return every row of a grid, far sooner than `row` would one by one."""
        columns = [self[:, at].tolist() for at in range(self.starts.shape[1])]
        return list(zip(*columns, strict=True)) if columns else [()] * len(self)

    def tolist(self) -> list[bytes | None]:
        view = memoryview(self.data)  # type: ignore[arg-type, unused-ignore]
        spans = zip(self.starts.tolist(), self.lengths.tolist(), strict=True)
        return [None if length < 0 else view[start : start + length].tobytes() for start, length in spans]

    def skip(self, count: int | Ints) -> Cells:
        """Each cell without its first `count` bytes."""
        taken = np.minimum(self.sizes, count)
        return Cells(self.data, self.starts + taken, self.lengths - taken)

    def head(self, count: int) -> Cells:
        """Return the first `count` bytes of each cell."""
        return Cells(self.data, self.starts, np.minimum(self.lengths, count))

    def integers(self) -> Ints:
        """Read each cell as a signed big-endian integer."""
        out = np.empty(len(self), np.int64)
        kernels.read_integers(self.data, self.starts, self.lengths, out)
        return out

    def hashes(self) -> Hashes:
        out = np.empty(len(self), np.uint64)
        kernels.hash_bytes(self.data, self.starts, self.lengths, out)
        return out

    def pack(self) -> Cells:
        """Turn each row of a grid into a single cell that holds the row's length-prefixed values, in a new buffer."""
        lengths = self.row_sizes() + 4 * self.starts.shape[1]
        bounds = offsets(lengths)
        out = np.empty(bounds[-1], np.uint8)
        kernels.pack_cells(self.data, self.starts.ravel(), self.lengths.ravel(), out)
        return Cells(out, bounds[:-1], lengths)

    def fields(self, count: int) -> Cells:
        """Split tuples, user types or packed rows into a grid of their fields. Missing last fields are null."""
        return self._walk(0, np.full(len(self), count))[0].reshape(count)

    def elements(self, width: int = 1) -> tuple[Cells, Ints]:
        """Split collections into one grid of all their elements, `width` cells each, and count each one's elements."""
        counts = np.clip(self.head(4).integers(), 0, self.skip(4).sizes // (4 * width))
        return self._walk(4, counts * width)[0].reshape(width), counts

    def members(self, type: CqlType) -> tuple[Cells, Ints]:
        """Return `elements` for a collection and `fields` otherwise, with a column for each of `type.args`."""
        if type.is_collection:
            return self.elements(len(type.args))
        return self.fields(len(type.args)), np.ones(len(self), np.int64)

    def element_counts(self, type: CqlType) -> Ints:
        """How many stored cells each value of a multi-cell column has."""
        if type.is_collection:
            return self.head(4).integers()
        counts: Ints = self.fields(len(type.args)).present.sum(axis=1)
        return counts

    def _walk(self, header: int, counts: Ints) -> tuple[Cells, int]:
        starts, lengths = np.empty((2, counts.sum()), np.int64)
        short = kernels.walk(self.data, self.starts + header, self.starts + self.sizes, counts, starts, lengths)
        return Cells(self.data, starts, lengths), short


def stack(parts: Sequence[Cells]) -> Cells:
    """Join the rows of several grids into one grid."""
    shifts = offsets(np.array([len(part.data) for part in parts]))
    return Cells(
        np.concatenate([part.data for part in parts]),
        np.concatenate([part.starts + shift for part, shift in zip(parts, shifts, strict=False)]),
        np.concatenate([part.lengths for part in parts]),
    )


def any_in_row(grid: Bools) -> Bools:
    return np.asarray(grid.any(axis=1))


def offsets(counts: NDArray[Number]) -> NDArray[Number]:
    """Return the running totals of `counts`, starting with zero."""
    totals = np.zeros(len(counts) + 1, counts.dtype)
    np.add.accumulate(counts, out=totals[1:])  # without the wrappers of cumsum, which cost more than a short sum
    return totals


def sum_groups(values: NDArray[Number], counts: Ints) -> NDArray[Number]:
    """The sum of each run of `counts[i]` consecutive values."""
    return np.diff(offsets(values)[offsets(counts)])


def positions(counts: Ints) -> Ints:
    """Number the values within each run, so that counts of [2, 3] give [0, 1, 0, 1, 2]."""
    bounds = offsets(counts)
    return np.arange(bounds[-1]) - np.repeat(bounds[:-1], counts)


# A part of a value that has its own expiry: a user type's field number and value, or 0 and a collection's encoded
# entry.
Element = tuple[int, bytes]


def elements_of(value: bytes | None, type: CqlType) -> list[Element]:
    """Split one collection or user type that is not frozen into the parts that expire separately."""
    members, _ = Cells.of([value]).members(type)
    if type.is_collection:
        return [(0, entry or b"") for entry in members.pack().tolist()]
    return [(number, field) for number, field in enumerate(members.row(0)) if field is not None]


def collection_of(elements: list[Element]) -> bytes:
    """Encode elements as a collection. This is the reverse of `elements_of`."""
    return len(elements).to_bytes(4) + b"".join(entry for _, entry in elements)
