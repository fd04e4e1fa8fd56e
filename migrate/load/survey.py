"""The few small reads that come before a scan: which expiries a cluster can tell, and how to split up each table."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import TypeVar

import uvloop

from migrate import clock
from migrate.cluster.info import ClusterInfo
from migrate.cluster.node_clocks import ClockOffset, read_offsets
from migrate.cluster.pool import ConnectionPool
from migrate.cluster.retry import TRANSIENT, RetryPolicy
from migrate.cluster.ring import Ring, TokenRange
from migrate.cql.quoting import quote_name
from migrate.cql.schema import Column, Table
from migrate.load.clauses import token_of
from migrate.load.side import TableSide
from migrate.wire.frames import Consistency
from migrate.wire.messages import ErrorCode, ReadRequest, RequestError

T = TypeVar("T")

_AT_ONCE = 8
_RETRY_SECONDS = 30
_QUORUM_SECONDS = 5  # replicas that are down before anything has begun are not worth a long wait
_PROBE_ROWS = 100
_ROWS_PER_RANGE, _FEWEST_ROWS_PER_RANGE = 25_000, 2_000
# Once the tables make this many ranges between them, small ones are cut less finely, down to this many rows in a range.
_ENOUGH_RANGES, _FEWEST_ROWS_IF_ENOUGH = 128, 8_000
_PARALLEL_RANGES, _UNKNOWN_RANGES, _MOST_RANGES = 16, 256, 16_384  # the last is a limit for all tables together
_TURNED_OFF = "They are not recovered because the playbook has `recover_ttl: false`."
_NO_READ_REPAIR = (
    "They cannot be recovered while read repair is off for the table, because its replicas cannot be made to agree. "
    "For exact expiries, run `ALTER TABLE {table} WITH read_repair = 'BLOCKING'` on the source."
)


def sides(cluster_info: ClusterInfo, tables: Sequence[Table], *, is_source: bool, recover: bool) -> list[TableSide]:
    """Describe each table on this cluster. With `recover`, hidden expiries will be recovered where that is possible."""
    Ring.of(cluster_info.partitioner)
    offset = uvloop.run(_clock_offset(cluster_info)) if recover and not cluster_info.capabilities.managed else None
    why_hidden = "" if recover or cluster_info.capabilities.managed or cluster_info.release < (4,) else _TURNED_OFF
    node_clocks = {} if cluster_info.capabilities.managed else uvloop.run(_node_clocks(cluster_info))

    async def side(pool: ConnectionPool, table: Table) -> TableSide:
        unreadable, has_function = await _without_ttl(pool, table)
        side = TableSide(
            cluster_info,
            table,
            is_source,
            unreadable,
            why_hidden=why_hidden,
            has_ttl_function=has_function,
            node_clocks=node_clocks,
        )
        if offset is None:
            return side
        replicated = await _is_replicated(pool, table)
        if replicated and not await _has_read_repair(pool, table):
            return replace(side, why_hidden=_NO_READ_REPAIR.format(table=table.cql_name))
        return replace(side, clock_offset=offset, replicated=replicated)

    return _each(cluster_info, tables, side)


def ranges(cluster_info: ClusterInfo, tables: Sequence[Table]) -> list[list[TokenRange]]:
    """Split each table into equal token ranges, and a larger table into more of them.

    A table's size is estimated from how much of the ring its first rows take up, because the cluster's own estimates
    can be missing or far off.
    """
    ring = Ring.of(cluster_info.partitioner)

    async def count_rows(pool: ConnectionPool, table: Table) -> float | None:
        retries = RetryPolicy(f"read {table.full_name}", _QUORUM_SECONDS)
        while True:
            try:
                rows = await pool.read(
                    f"SELECT {token_of(table)} FROM {table.cql_name}", ReadRequest(page_size=_PROBE_ROWS)
                )
                break
            except RequestError as error:
                if error.code != ErrorCode.UNAVAILABLE:
                    return None
                await retries.wait(error)
        if rows.paging_state is None:
            return 0
        tokens = [ring.decode(token) for (token,) in rows.values()]
        share = ring.whole.share_up_to(max(tokens, default=ring.whole.low))
        # The rows may not be the ring's first.
        if not share or (share > 0.5 and not cluster_info.capabilities.ordered_scans):
            return None
        # A few wide partitions say little about the rest of the ring.
        least = _PARALLEL_RANGES * _FEWEST_ROWS_PER_RANGE if len(set(tokens)) < len(tokens) / 4 else 0
        return max(rows.count / share, least)

    distinct = {table.full_name: table for table in tables}  # a table and its lookups must get the same ranges
    counts = dict(zip(distinct, _each(cluster_info, list(distinct.values()), count_rows), strict=True))
    total = sum(filter(None, counts.values()))
    per_range = max(_ROWS_PER_RANGE, total / _MOST_RANGES)
    fewest = min(max(total / _ENOUGH_RANGES, _FEWEST_ROWS_PER_RANGE), _FEWEST_ROWS_IF_ENOUGH)

    def cut(rows: float | None) -> list[TokenRange]:
        if rows is None:
            return ring.whole.split(_UNKNOWN_RANGES)
        # Each range costs a few pages at the least, which is most of the work on a small table.
        return ring.whole.split(int(max(rows / per_range, min(rows / fewest, _PARALLEL_RANGES), 1)))

    return [cut(counts[table.full_name]) for table in tables]


def have_rows(cluster_info: ClusterInfo, tables: Sequence[Table]) -> list[bool]:
    """Return whether each table has at least one row."""

    async def holds(pool: ConnectionPool, table: Table) -> bool:
        cql = f"SELECT {token_of(table)} FROM {table.cql_name} LIMIT 1"
        return any([page.count async for page in pool.pages(cql, ReadRequest(), f"read {table.full_name}")])

    return _each(cluster_info, tables, holds)


def _each(
    cluster_info: ClusterInfo, tables: Sequence[Table], ask: Callable[[ConnectionPool, Table], Awaitable[T]]
) -> list[T]:
    async def ask_all() -> list[T]:
        slots = asyncio.Semaphore(_AT_ONCE)

        async def ask_one(table: Table) -> T:
            async with slots:
                return await ask(pool, table)

        with closing(ConnectionPool(cluster_info, _RETRY_SECONDS)) as pool:
            return await asyncio.gather(*map(ask_one, tables))

    return uvloop.run(ask_all())


async def _without_ttl(pool: ConnectionPool, table: Table) -> tuple[frozenset[str], bool]:
    """Return the columns on which the cluster refuses `TTL()`, and whether it takes that function on this table at all.

    Old releases of Cassandra refuse it on frozen collections. AWS does not say whether Keyspaces takes it on frozen
    values, or on a table that has TTL off.
    """
    managed, columns = pool.cluster_info.capabilities.managed, table.statics + table.regulars
    if table.has_counters or (pool.cluster_info.release >= (5,) and not managed):
        return frozenset(), True
    unreadable = {each.name for each in columns if each.type.is_multi_cell}
    single = [each for each in columns if not each.type.is_multi_cell]
    frozen = [each for each in single if each.type.is_collection or (managed and each.type.args)]
    scalar = [each for each in single if each not in frozen][:1]
    if managed and scalar and not await _has_ttl(pool, table, scalar[0]):
        return frozenset(unreadable), False
    return frozenset(unreadable | {each.name for each in frozen if not await _has_ttl(pool, table, each)}), True


async def _has_ttl(pool: ConnectionPool, table: Table, column: Column) -> bool:
    """Return whether the cluster accepts `TTL()` on this column.

    A refusal counts only if the bare column is accepted, since a table that is not ready is refused in the same way.
    """
    retries, name = RetryPolicy(f"read {table.full_name}", _RETRY_SECONDS), quote_name(column.name)
    with_function, bare = (f"SELECT {selected} FROM {table.cql_name}" for selected in (f"TTL({name})", name))
    knows_column = False
    while True:
        try:
            await pool.prepare(with_function)
            return True
        except RequestError as error:
            if error.code != ErrorCode.INVALID:
                await retries.wait(error)
                continue
        if knows_column:
            return False
        try:
            await pool.prepare(bare)
            knows_column = True
        except RequestError as error:
            not_ready = error.code == ErrorCode.INVALID
            await retries.wait(RequestError(ErrorCode.UNPREPARED, error.message) if not_ready else error)


async def _clock_offset(cluster_info: ClusterInfo) -> float | None:
    """Return the cluster's clock minus ours, or None if it lacks protocol v5, which reads as of a future time need."""
    if cluster_info.release < (4,):
        return None
    retries = RetryPolicy(f"read the clock of {cluster_info.endpoint}", _RETRY_SECONDS)
    read = ReadRequest(consistency=Consistency.LOCAL_ONE)
    with closing(ConnectionPool(replace(cluster_info, protocol=5), _RETRY_SECONDS)) as pool:
        while True:
            try:
                rows = await pool.read("SELECT currentTimestamp() FROM system.local", read)
                return int.from_bytes(rows.values()[0][0] or b"") / 1000 - clock.now()
            except RequestError as error:
                if error.code not in TRANSIENT:
                    return None
                await retries.wait(error)


async def _node_clocks(cluster_info: ClusterInfo) -> dict[str, ClockOffset]:
    with closing(ConnectionPool(cluster_info, _RETRY_SECONDS)) as pool:
        return await read_offsets(pool)


async def _is_replicated(pool: ConnectionPool, table: Table) -> bool:
    cql = "SELECT toJson(replication) FROM system_schema.keyspaces WHERE keyspace_name = ?"
    replication = json.loads(await _setting(pool, cql, table.keyspace) or "{}")
    return [factor for name, factor in replication.items() if name != "class" and factor != "0"] != ["1"]


async def _has_read_repair(pool: ConnectionPool, table: Table) -> bool:
    cql = "SELECT read_repair FROM system_schema.tables WHERE keyspace_name = ? AND table_name = ?"
    return await _setting(pool, cql, table.keyspace, table.name) != b"NONE"


async def _setting(pool: ConnectionPool, cql: str, *names: str) -> bytes | None:
    read = ReadRequest([name.encode() for name in names], consistency=Consistency.LOCAL_ONE)
    found = [value async for page in pool.pages(cql, read, "read the schema") for (value,) in page.values()]
    return found[0] if found else None
