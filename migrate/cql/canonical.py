"""Hashes cells so that two encodings of the same value get the same hash.

A server re-encodes the collections that are bound to a statement, and may pad a user type or sort a set. The hashes
ignore such changes, because otherwise `verify` would report a difference that no repair could remove. They do
distinguish null from empty, and decimals of different scale unless their column `ignores_scale`.
"""

from collections.abc import Sequence

import numpy as np

from migrate.cql import kernels
from migrate.cql.cells import Cells, positions, sum_groups
from migrate.cql.kernels import Bools, Hashes, Ints
from migrate.cql.schema import Column
from migrate.cql.types import CqlType

_MAY_BE_EMPTY = frozenset({"text", "ascii", "blob"})
_PLAIN_NUMBERS = frozenset({"float", "double", "int", "bigint"})
_ENCODED_IN_WAYS = frozenset({"boolean", "decimal", "varint", "inet"})  # more than one for the same value
_LONGEST_TRIMMED_DECIMAL = 1_024  # bytes; trimming takes quadratic time
_MAPPED_IPV4 = 0xFFFF  # after eight zero bytes


def cell_hashes(columns: Sequence[Column], cells: Cells) -> Hashes:
    """Return a hash for each cell in a grid that holds these columns."""
    hashes = np.empty((len(columns), len(cells)), np.uint64)
    for index, column in enumerate(columns):
        hashes[index] = _hashes(cells[:, index], column.type, column.ignores_scale)
    return hashes.T


def row_hashes(hashes: Hashes) -> Hashes:
    """Combine each row's cell hashes into one. The result is always odd, so that 0 can mean that there is no row."""
    combined = np.zeros(len(hashes), np.uint64)
    for column in hashes.T:
        combined = mixed(combined + column)
    return combined | np.uint64(1)


def are_equal(column: Column, one: bytes | None, other: bytes | None) -> bool:
    """Whether two cells have the same value, even if their bytes are encoded differently."""
    if one == other or one is None or other is None or not (column.type.args or column.type.name in _ENCODED_IN_WAYS):
        return one == other
    return len(set(_hashes(Cells.of([one, other]), column.type, column.ignores_scale).tolist())) == 1


def changed_by_binding(cells: Cells, type: CqlType) -> Bools:
    """Return which collections must be sent as literals, because Cassandra alters or refuses them as bound values."""
    if not type.is_collection or not len(cells):
        return np.zeros(len(cells), bool)
    members, counts = cells.members(type)
    odd = np.zeros(len(members), bool)
    for index, member in enumerate(type.args):
        values = members[:, index]
        if member.is_collection:
            odd |= changed_by_binding(values, member)
        if (shortest := _shortest(values, member)) is not values:
            odd |= shortest.lengths != values.lengths
        if member.name not in _MAY_BE_EMPTY:
            odd |= values.lengths == 0
        if member.name == "vector" and member.args[0].name not in _PLAIN_NUMBERS:
            odd[:] = True  # its elements are re-encoded too, and such a type is too rare to look inside
        if member.name == "boolean":
            odd |= values.integers() >> 1 != 0
    return sum_groups(odd.astype(np.int64), counts) > 0 if odd.any() else np.zeros(len(cells), bool)


def _hashes(cells: Cells, type: CqlType, ignores_scale: bool) -> Hashes:
    if type.name == "boolean":
        whole = mixed((cells.integers() != 0).astype(np.uint64) + np.uint64(1))
    elif type.name == "decimal":
        cells = Cells.of(map(_without_trailing_zeros, cells.tolist())) if ignores_scale else cells
        whole = mixed(cells.head(4).hashes()) + _without_padding(cells.skip(4)).hashes()
    elif type.args and type.name != "vector" and cells.present.any():
        whole = _composite_hashes(cells, type, ignores_scale)
    else:
        return _shortest(cells, type).hashes()
    filled = cells.lengths > 0
    return whole if filled.all() else np.where(filled, whole, cells.head(0).hashes())


def _composite_hashes(cells: Cells, type: CqlType, ignores_scale: bool) -> Hashes:
    members, counts = cells.members(type)
    each = positions(counts).astype(np.uint64) if type.name == "list" else np.zeros(len(members), np.uint64)
    for index, member in enumerate(type.args):
        each = mixed(mixed(each) + _hashes(members[:, index], member, ignores_scale))
    return mixed(sum_groups(each, counts) + counts.astype(np.uint64) + np.uint64(1))


def _shortest(cells: Cells, type: CqlType) -> Cells:
    """Return each value in its shortest encoding: a varint without padding, and an IPv4-mapped address as IPv4."""
    if type.name == "varint":
        return _without_padding(cells)
    if type.name == "decimal":  # Only the length of this result is meaningful, because the scale is left out.
        return cells.skip(cells.skip(4).lengths - _without_padding(cells.skip(4)).lengths)
    if type.name == "inet":
        prefix = (cells.head(8).integers() == 0) & (cells.skip(8).head(4).integers() == _MAPPED_IPV4)
        return cells.skip(12 * (prefix & (cells.lengths == 16)))
    return cells


def _without_trailing_zeros(decimal: bytes | None) -> bytes | None:
    """Return the same number at its smallest scale. A decimal is a four-byte scale followed by a varint."""
    if decimal is None or not 4 < len(decimal) <= _LONGEST_TRIMMED_DECIMAL:
        return decimal
    scale, digits = int.from_bytes(decimal[:4], signed=True), int.from_bytes(decimal[4:], signed=True)
    while digits and digits % 10 == 0 and scale > -(2**31):
        scale, digits = scale - 1, digits // 10
    return (scale if digits else 0).to_bytes(4, signed=True) + digits.to_bytes(len(decimal) - 4, signed=True)


def _without_padding(cells: Cells) -> Cells:
    """Varints without the leading bytes that only repeat the sign."""
    padding: Ints = np.zeros(len(cells), np.int64)
    rows = np.arange(len(cells))
    while len(rows):
        rest = cells[rows].skip(padding[rows])
        pair = rest.head(2).integers()
        rows = rows[(rest.lengths > 1) & (pair >= -128) & (pair < 128)]
        padding[rows] += 1
    return cells.skip(padding)


def mixed(values: Hashes) -> Hashes:
    """Scramble 64-bit values with the finalizer of SplitMix64."""
    out = np.empty(len(values), np.uint64)
    kernels.mix(values, out)
    return out
