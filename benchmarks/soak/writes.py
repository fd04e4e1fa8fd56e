"""Writes as data, so that the same one can be batched as a seed, sent to two clusters or planted in one."""

import time
from collections import deque
from collections.abc import Iterable
from itertools import islice
from typing import Any, NamedTuple

from cassandra.cluster import ResponseFuture, Session
from cassandra.query import BatchStatement, BatchType, BoundStatement, PreparedStatement

INSERT, SET, ADD, REMOVE, DELETE = "insert", "set", "+", "-", "delete"

_BATCH_WRITES = 100
_BATCHES_IN_FLIGHT = 8


class Write(NamedTuple):
    table: str
    verb: str
    key: dict[str, int]
    cells: dict[str, Any]
    expiry: int | None = None  # in epoch seconds, so that a write that is sent again expires at the same moment

    def cql(self, keyspace: str, stamped: bool) -> str:
        table, where = f"{keyspace}.{self.table}", " AND ".join(f"{name} = ?" for name in self.key)
        options = " AND ".join(["TTL ?"] * bool(self.expiry) + ["TIMESTAMP ?"] * stamped)
        using = f"USING {options}" if options else ""
        if self.verb == INSERT:
            names = [*self.key, *self.cells]
            return f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))}) {using}"
        if self.verb == DELETE:
            return f"DELETE FROM {table} {using} WHERE {where}"
        changes = (f"{name} = ?" if self.verb == SET else f"{name} = {name} {self.verb} ?" for name in self.cells)
        return f"UPDATE {table} {using} SET {', '.join(changes)} WHERE {where}"

    def values(self, timestamp: int | None) -> list[Any]:
        using = [self.expiry - int(time.time())] if self.expiry else []
        if timestamp:
            using.append(timestamp)
        if self.verb == INSERT:
            return [*self.key.values(), *self.cells.values(), *using]
        return [*using, *self.cells.values(), *self.key.values()]


class Writer:
    """Sends writes to one keyspace through the driver."""

    def __init__(self, session: Session, keyspace: str) -> None:
        self.session, self.keyspace = session, keyspace
        self._prepared: dict[tuple[object, ...], PreparedStatement] = {}

    def bind(self, write: Write, timestamp: int | None = None) -> BoundStatement:
        shape = write.table, write.verb, len(write.key), not write.expiry, not timestamp, *write.cells
        if shape not in self._prepared:
            self._prepared[shape] = self.session.prepare(write.cql(self.keyspace, bool(timestamp)))
        return self._prepared[shape].bind(write.values(timestamp))

    def in_batches(self, writes: Iterable[Write], counters: bool) -> None:
        remaining = iter(writes)
        in_flight: deque[ResponseFuture] = deque()
        while some := list(islice(remaining, _BATCH_WRITES)):
            batch = BatchStatement(BatchType.COUNTER if counters else BatchType.UNLOGGED)
            for write in some:
                batch.add(self.bind(write))
            in_flight.append(self.session.execute_async(batch))
            if len(in_flight) > _BATCHES_IN_FLIGHT:
                in_flight.popleft().result()
        for sent in in_flight:
            sent.result()
