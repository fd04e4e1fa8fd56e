"""Finding the keys that a range delete or a partition delete may have touched.

The queries use equal values and then bounds on one column, which every cluster takes. They can therefore cover a little
more than the slice, and that does no harm.
"""

from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any, cast

from migrate.cql.cells import Cells
from migrate.cql.scalars import signed_integer
from migrate.cql.schema import Column, Table
from migrate.feeds.api import Slice
from migrate.follow.key_index import KeyIndex
from migrate.follow.source_rows import unpacked
from migrate.keyspaces.sizing import READ_UNIT_BYTES
from migrate.load.clauses import known_part, names, where
from migrate.load.read.reader import TableReader
from migrate.load.read.walk import walk_keys
from migrate.state.counts import Count, Counts
from migrate.state.units import Key
from migrate.wire.messages import ReadRequest

_PAGE_KEYS = 2_000
_Bounds = list[tuple[str, bytes]]  # each an operator and a value


def _time_of_uuid(value: bytes) -> bytes:
    return value[6:8] + value[4:6] + value[:4]


# For some types, a function of a value that never decreases as the value rises in Cassandra's order.
_ORDERS: dict[str, Callable[[bytes], Any]] = {
    **dict.fromkeys(("tinyint", "smallint", "int", "bigint", "varint", "timestamp"), signed_integer),
    **dict.fromkeys(("ascii", "text", "blob", "date", "time", "inet"), bytes),
    "timeuuid": _time_of_uuid,
}


def _conditions(table: Table, part: Slice) -> tuple[Key, _Bounds]:
    """Return the values that every key in the slice begins with, and the bounds of the next column."""
    start, end = part.start.values, part.end.values
    shared = next((at for at, pair in enumerate(zip(start, end, strict=False)) if pair[0] != pair[1]), None)
    shared = min(len(start), len(end)) if shared is None else shared
    equal = known_part(unpacked([part.partition], len(table.partition_key)).row(0) + start[:shared])
    if len(equal) < len(table.partition_key) + shared or len(equal) == len(table.primary_key):
        return equal, []
    signs = "<>" if table.primary_key[len(equal)].descending else "><"
    return equal, [
        (sign + "=" * (bound.inclusive or len(bound.values) > shared + 1), value)
        for sign, bound in zip(signs, (part.start, part.end), strict=True)
        if len(bound.values) > shared and (value := bound.values[shared])
    ]


async def keys_in_slice(
    reader: TableReader, followed: Table, part: Slice, counts: Counts
) -> AsyncIterator[list[bytes]]:
    """Yield the keys that the reader's table has in a slice of `followed`, which must have the same keys."""
    side, table = reader.side, reader.side.table
    equal, bounds = _conditions(followed, part)
    if bounds and table.primary_key[len(equal)].type != followed.primary_key[len(equal)].type:
        bounds = []  # the same bytes may sort in another way
    if reader.can_split:  # The slice can hold more tombstones than one read may pass, as that of a queue does.
        async with aclosing(walk_keys(reader, equal, bounds)) as steps:
            async for step in steps:
                yield _row_keys(table, step.cells[:, :-1])
        return
    clause, limited = where(table.primary_key, equal, *bounds), side.cluster_info.capabilities.limited
    cql = f"SELECT {names(table.primary_key)} FROM {table.cql_name} WHERE {clause.text}"
    pages = reader.pool.pages(cql, ReadRequest(clause.values, page_size=_PAGE_KEYS), f"read {side.label}")
    while True:
        async with reader.worker.reading(1, source=side.is_source):
            rows = await anext(pages, None)
        if rows is None:
            return
        if limited:  # The service charges for whole rows, whose size is not known here.
            counts[Count.READ_UNITS] += (units := max(rows.count, len(rows.payload) // READ_UNIT_BYTES, 1))
            await reader.worker.pay_for_reads(units)
        if rows.count:
            yield _row_keys(table, rows.cells())
        if rows.paging_state is None:
            return


def _row_keys(table: Table, cells: Cells) -> list[bytes]:
    is_row = cells[:, len(table.partition_key)].present  # and not only a partition's statics
    return cast(list[bytes], cells[is_row].pack().tolist())


async def indexed_keys_in_slice(index: KeyIndex, table: Table, part: Slice) -> AsyncIterator[list[bytes]]:
    """Yield the source's keys in a slice that may have a row on the target."""
    equal, bounds = _conditions(table, part)
    prefix, last = Cells.of_rows([equal], len(equal)).pack().value(0) or b"", b""
    while keys := index.source_keys_from(prefix, last, _PAGE_KEYS):
        last = keys[-1]
        if bounds:
            column, values = table.primary_key[len(equal)], unpacked(keys, len(equal) + 1)[:, -1].tolist()
            keys = [key for key, value in zip(keys, values, strict=True) if _may_be_within(column, value, bounds)]
        yield keys


def _may_be_within(column: Column, value: bytes | None, bounds: _Bounds) -> bool:
    if not value or not (order := _ORDERS.get(column.type.name)):
        return True
    return all(order(value) >= order(end) if sign[0] == ">" else order(value) <= order(end) for sign, end in bounds)
