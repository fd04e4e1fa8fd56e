"""Builds write requests by copying cells straight out of a result page.

A result page and a bound statement hold a cell in the same form, so nothing needs to be decoded or encoded.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import chain
from typing import Any

import numpy as np

from migrate.cql.cells import Cells, offsets
from migrate.cql.kernels import DATA, GRID, INTS, Bytes, Ints, kernel
from migrate.wire import frames
from migrate.wire.frames import Consistency, Opcode
from migrate.wire.messages import SKIP_METADATA, VALUES

TTL, TIMESTAMP = -1, -2  # these two slots are filled from `ttls` and `timestamps`, and not from cells

_EXECUTE, _BATCH = int(Opcode.EXECUTE), int(Opcode.BATCH)
_LOCAL_QUORUM = int(Consistency.LOCAL_QUORUM)
_UNLOGGED, _PREPARED = 1, 1


@dataclass(frozen=True)
class StatementTemplate:
    """A statement with bind markers, and where the value of each marker comes from."""

    cql: str
    slots: tuple[int, ...]  # for each marker in turn: the index of a column of the cells, or TTL, or TIMESTAMP
    has_literals: bool = False  # whether some of one row's values are written into the text
    without_ttl: StatementTemplate | None = None  # the same statement with no TTL, if this one has that slot


@dataclass(frozen=True)
class BoundStatements:
    """Many executions of a few statements. Row i of `cells` has the values for `statements[which[i]]`."""

    statements: Sequence[StatementTemplate]
    which: Ints
    cells: Cells
    ttls: Ints
    timestamps: Ints

    def __len__(self) -> int:
        return len(self.which)

    def __getitem__(self, rows: Any) -> BoundStatements:
        return BoundStatements(
            self.statements, self.which[rows], self.cells[rows], self.ttls[rows], self.timestamps[rows]
        )

    def compact(self) -> BoundStatements:
        """Return the same executions, with only those statements that they use."""
        if len(self.statements) == 1:
            return self
        used, which = np.unique(self.which, return_inverse=True)
        return replace(self, statements=[self.statements[index] for index in used], which=which)


def splice(bound: BoundStatements, ids: Sequence[bytes], cuts: Ints, version: int, first_stream: int) -> Bytes:
    """Return request frames for protocol v3 or v4, at LOCAL_QUORUM and on consecutive streams.

    `ids` are the prepared ids of the statements. Frame i carries the executions from `cuts[i]` up to `cuts[i + 1]`: a
    single one as an EXECUTE, and several as an unlogged batch.
    """
    names, name_bounds, slots, slot_bounds, overhead = _layout(
        tuple(ids), tuple(statement.slots for statement in bound.statements)
    )
    out = np.empty(bound.cells.sizes.sum() + len(bound) * overhead, np.uint8)
    end = _write_frames(
        out, bound.cells.data, bound.cells.starts, bound.cells.lengths, bound.which, bound.ttls, bound.timestamps,
        names, name_bounds, slots, slot_bounds, cuts, version, first_stream,
    )  # fmt: skip
    return out[:end]


@lru_cache(1024)
def _layout(ids: tuple[bytes, ...], slots: tuple[tuple[int, ...], ...]) -> tuple[Bytes, Ints, Ints, Ints, int]:
    """Flatten the statements' ids and slots into arrays for the kernel, each with the offsets of its items.

    The last value is the most bytes that a frame adds to its cells.
    """
    names, widths = Cells.of(map(frames.short_bytes, ids)), np.array(list(map(len, slots)))
    overhead = int(4 * widths.max() + names.lengths.max() + 32)
    return names.data, offsets(names.lengths), np.fromiter(chain(*slots), np.int64), offsets(widths), overhead


@kernel("u1[::1]", DATA, GRID, GRID, INTS, INTS, INTS, DATA, INTS, INTS, INTS, INTS, "i8", "i8")
def _write_frames(
    out: Bytes, data: Bytes, starts: Ints, lengths: Ints, which: Ints, ttls: Ints, timestamps: Ints,
    names: Bytes, name_bounds: Ints, slots: Ints, slot_bounds: Ints, cuts: Ints, version: int, first_stream: int,
) -> int:  # fmt: skip
    def put(at: int, number: int, size: int) -> int:
        for k in range(size):
            out[np.uint64(at + k)] = (number >> (8 * (size - 1 - k))) & 255
        return at + size

    def copy(at: int, source: Bytes, start: int, size: int) -> int:
        for k in range(size):
            out[np.uint64(at + k)] = source[np.uint64(start + k)]
        return at + max(size, 0)

    at = 0
    for frame in range(len(cuts) - 1):
        count = cuts[frame + 1] - cuts[frame]
        batch = count > 1
        at = put(at, version << 24 | (first_stream + frame), 4)
        body = at = put(at, _BATCH if batch else _EXECUTE, 1) + 4
        if batch:
            at = put(at, _UNLOGGED << 16 | count, 3)
        for row in range(cuts[frame], cuts[frame + 1]):
            statement = which[row]
            if batch:
                at = put(at, _PREPARED, 1)
            at = copy(at, names, name_bounds[statement], name_bounds[statement + 1] - name_bounds[statement])
            if not batch:
                at = put(at, _LOCAL_QUORUM << 8 | VALUES | SKIP_METADATA, 3)
            at = put(at, slot_bounds[statement + 1] - slot_bounds[statement], 2)
            for marker in range(slot_bounds[statement], slot_bounds[statement + 1]):
                slot = slots[marker]
                if slot == TTL:
                    at = put(put(at, 4, 4), ttls[row], 4)
                elif slot == TIMESTAMP:
                    at = put(put(at, 8, 4), timestamps[row], 8)
                else:
                    at = copy(put(at, lengths[row, slot], 4), data, starts[row, slot], lengths[row, slot])
        if batch:
            at = put(at, _LOCAL_QUORUM << 8, 3)
        put(body - 4, at - body, 4)
    return at
