"""A keyspace of generated rows, and the check that a copy of it is exact.

The check does not use the toolkit. It reads the target through cassandra-driver, and compares a hash of every cell with
one that was computed when the rows were generated.
"""

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import cycle

import numpy as np
from cassandra.cluster import Session

from benchmarks.measure import NoFigureError
from benchmarks.shapes import Row, Shape
from migrate.cluster.info import ClusterInfo
from migrate.cluster.pool import ConnectionPool
from migrate.cql.cells import Cells
from migrate.wire import frames
from migrate.wire.splice import BoundStatements, StatementTemplate

EXACT, CHANGED, TTLS_LOST = "exact", "values changed", "TTLs lost"
_DAY = 86_400
_CHUNKS_IN_FLIGHT = 3


@dataclass
class Dataset:
    shape: Shape
    rows: int
    keyspace: str
    _cells_hash: int = 0  # the sum of each row's hash
    _ttls_hash: int = 0  # the same with the days that each cell has to live
    _changed: dict[tuple[str, Row], int] = field(default_factory=dict)  # each changed row's hash, by table and key

    @property
    def tables(self) -> list[str]:
        return [f"t{number}" for number in range(self.rows // self._table_rows)]

    @property
    def _table_rows(self) -> int:
        return self.shape.table_rows or self.rows

    def create(self, session: Session, *, durable: bool, replicas: int = 1) -> None:
        shape, replication = self.shape, f"{{'class': 'SimpleStrategy', 'replication_factor': {replicas}}}"
        session.execute(
            f"CREATE KEYSPACE {self.keyspace} WITH replication = {replication} AND durable_writes = {durable}"
        )
        for type in shape.types:
            session.execute(f"CREATE TYPE {self.keyspace}.{type}")
        columns = ", ".join(f"{name} {type}" for name, type in shape.columns.items())
        for table in self.tables:
            session.execute(
                f"CREATE TABLE {self.keyspace}.{table} ({columns}, PRIMARY KEY ({', '.join(shape.key_names)}))"
            )

    def seed(self, cluster_info: ClusterInfo) -> None:
        asyncio.run(
            _write(cluster_info, (bound for table, rows in self._chunks() for bound in self._inserts(table, rows)))
        )

    def change_one_in(self, count: int, cluster_info: ClusterInfo, first: int = 0) -> None:
        """Give the first row in every `count` the seeded values of the second, or with `first=1` the reverse."""

        def changes() -> Iterator[BoundStatements]:
            keys = self.shape.keys
            for table, rows in self._chunks():
                pairs = list(zip(rows[first::count], rows[1 - first :: count], strict=False))
                changed = {old[:keys]: old[:keys] + other[keys:] for old, other in pairs}
                self._cells_hash -= sum(self._changed.get((table, old[:keys]), hash(old)) for old, _ in pairs)
                self._changed |= {(table, key): hash(row) for key, row in changed.items()}
                yield from self._inserts(table, list(changed.values()))

        asyncio.run(_write(cluster_info, changes()))

    def check(self, session: Session, keyspace: str) -> str:
        """Return EXACT, CHANGED or TTLS_LOST for a complete copy. `session` must return cells as bytes."""
        shape, width = self.shape, len(self.shape.columns)
        days = [f"(TTL({name}) + {_DAY // 2}) / {_DAY}" for name in shape.value_names if shape.lives]
        count = cells = lives = 0
        for table in self.tables:
            for page in pages(session, f"SELECT {', '.join([*shape.columns, *days])} FROM {keyspace}.{table}"):
                count += len(page)
                cells += sum(hash(row[:width]) for row in page) if days else sum(map(hash, page))
                lives += sum(hash((row[0], *row[width:])) for row in page) if days else 0
        require_rows(count, self.rows)
        return TTLS_LOST if lives != self._ttls_hash else CHANGED if cells != self._cells_hash else EXACT

    def require_exact(self, session: Session, keyspace: str) -> None:
        if (verdict := self.check(session, keyspace)) != EXACT:
            raise NoFigureError(verdict)

    def _chunks(self) -> Iterator[tuple[str, list[Row]]]:
        for number, table in enumerate(self.tables):
            for rows in self.shape.chunks(number, self._table_rows):
                yield f"{self.keyspace}.{table}", rows

    def _inserts(self, table: str, rows: list[Row]) -> Iterator[BoundStatements]:
        def insert(names: list[str], values: list[Row], using: str = "") -> BoundStatements:
            cql = f"INSERT INTO {table} ({', '.join(names)}) VALUES ({', '.join('?' * len(names))}){using}"
            width, zeros = len(values[0]), np.zeros(len(values), np.int64)
            return BoundStatements(
                [StatementTemplate(cql, tuple(range(width)))], zeros, Cells.of_rows(values, width), zeros, zeros
            )

        shape, names = self.shape, list(self.shape.columns)
        self._cells_hash += sum(map(hash, rows))
        if not shape.lives:
            yield insert(names, rows)
            return
        timed = list(zip(rows, cycle(shape.lives)))
        for row, (most, last) in timed:
            days = [most] * (len(shape.value_names) - 1) + [last]
            self._ttls_hash += hash((row[0], *(frames.integer(each) if each else None for each in days)))
        yield insert(names[:-1], [(*row[:-1], frames.integer(most * _DAY)) for row, (most, _) in timed], " USING TTL ?")
        lasts = [(*row[: shape.keys], row[-1], frames.integer(last * _DAY)) for row, (_, last) in timed]
        yield insert([*shape.key_names, names[-1]], lasts, " USING TTL ?")


def pages(session: Session, cql: str) -> Iterator[list[Row]]:
    """Yield the pages of a query, requesting each one while the caller works on the one before."""
    future = session.execute_async(cql)
    while future:
        result = future.result()
        future = result.paging_state and session.execute_async(cql, paging_state=result.paging_state)
        yield result.current_rows


def require_rows(found: int, expected: int) -> None:
    if found != expected:
        raise NoFigureError(f"{found:,} rows arrived, of {expected:,}")


async def _write(cluster_info: ClusterInfo, chunks: Iterable[BoundStatements]) -> None:
    async def send_some() -> None:
        for bound in chunks:
            for error in (await pool.execute(bound, partitions=bound.cells[:, 0].hashes())).values():
                raise NoFigureError(f"could not seed the source: {error}")

    with closing(ConnectionPool(cluster_info, retry_seconds=0)) as pool:
        await asyncio.gather(*(send_some() for _ in range(_CHUNKS_IN_FLIGHT)))
