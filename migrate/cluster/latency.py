"""Measures how long a cluster takes over the application's reads.

From Cassandra 4.0 on, each node reports the 99th percentile of the reads by key that it has coordinated lately. Scans
are not among those. On any release, a node that is short of CPU or pausing is also late with a trivial query of ours.
"""

import asyncio
import math
import time
from contextlib import suppress

from migrate.cluster.membership import read_json
from migrate.cluster.pool import ConnectionPool
from migrate.wire.connection import Connection
from migrate.wire.messages import PAGE_SIZE_PROBE, ErrorCode, ReadRequest, RequestError

_WAIT_SECONDS = 2  # for one node, so that a frozen one holds nothing up
_TIMINGS = 3  # the quickest counts, since a delay of one can be on our side
_OWN_KEYSPACES = {"system", "system_auth", "system_distributed", "system_schema", "system_traces"}


class ReadLatency:
    def __init__(self, pool: ConnectionPool) -> None:
        self._pool = pool
        self._reports = pool.cluster_info.release >= (4,)
        self._counts: dict[tuple[str, str, str], int] = {}  # by node, keyspace and table
        self._quickest: dict[str, float] = {}  # by node: the round trip when nothing delays it

    async def measure(self) -> float | None:
        """Return the latency of the slowest node in milliseconds, or None if no node answers."""
        await self._pool.connect(0)
        found = await asyncio.gather(*map(self._of_node, self._pool.open_connections().values()))
        return max((each for each in found if each is not None), default=None)

    async def _of_node(self, connection: Connection) -> float | None:
        with suppress(RequestError, TimeoutError):
            async with asyncio.timeout(_WAIT_SECONDS * (_TIMINGS + 1)):
                return max(await self._delay(connection), await self._reported(connection))
        return None

    async def _delay(self, connection: Connection) -> float:
        """How much longer than at best a trivial query takes now. The distance to the node does not count."""
        quickest = math.inf
        for _ in range(_TIMINGS):
            sent = time.monotonic()
            await connection.read(PAGE_SIZE_PROBE, ReadRequest(page_size=1))
            quickest = min(quickest, time.monotonic() - sent)
        self._quickest[connection.name] = min(quickest, self._quickest.get(connection.name, math.inf))
        return 1000 * (quickest - self._quickest[connection.name])

    async def _reported(self, connection: Connection) -> float:
        """The highest percentile among the tables that have been read since the last call. The others' are stale."""
        if not self._reports:
            return 0
        try:
            rows = await read_json(connection, "* FROM system_views.coordinator_read_latency")
        except RequestError as error:
            if error.code not in (ErrorCode.INVALID, ErrorCode.UNAUTHORIZED):
                raise
            self._reports = False
            return 0
        highest = 0.0
        for row in rows:
            place = connection.name, row["keyspace_name"], row["table_name"]
            if row["count"] != self._counts.get(place, row["count"]) and place[1] not in _OWN_KEYSPACES:
                highest = max(highest, row["p99th_ms"] or 0)
            self._counts[place] = row["count"]
        return highest
