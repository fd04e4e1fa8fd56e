"""Reads as of a future time, which change nothing on the cluster, and the reads that first make its replicas agree.

Protocol v5 lets a read say what time it is. A replica then answers with tombstones for whatever will have expired, and
read repair would write those to another replica. So such a read must reach exactly one. It is made at LOCAL_ONE, and
always as a read of a token range, because the coordinator may send a read of one partition to a second replica as well
(speculative retry).

The coordinator chooses that replica anew each time. The answers are only of use, then, if all replicas hold the same
row. An ordinary read of the present at ALL sees to that, through the same read repair that a LOCAL_QUORUM read causes.
"""

from collections.abc import Sequence
from dataclasses import replace

from migrate.cluster.placement import Owners
from migrate.cluster.pool import ConnectionPool
from migrate.cluster.retry import RetryPolicy
from migrate.cluster.ring import Ring
from migrate.cql.batch import NEVER, TablePart
from migrate.cql.schema import Column
from migrate.load.clauses import Where, known_part, names, term, token_of, where
from migrate.state.units import Key
from migrate.wire.connection import Connection
from migrate.wire.frames import Consistency
from migrate.wire.messages import ErrorCode, ReadRequest, RequestError, Rows

_EVERY_LIVE_REPLICA = {2: Consistency.TWO, 3: Consistency.THREE}  # by how many are alive; there is no level for more

_MOST_UNFILTERED_ROWS = 1_000  # in a partition that is read whole for the sake of one row

RowPosition = tuple[Key, bytes | None]  # a row's key and its token
Selector = Column | tuple[Column, bytes | None]  # a whole column, or the element of a set or a map that has this key


class ProbeRefusedError(Exception):
    """A guardrail forbids the reads that would find a row's expiry."""


def select(part: TablePart, columns: Sequence[Selector], clause: Where, second: int | None) -> tuple[str, ReadRequest]:
    """Return a read of the keys and these columns: from one replica as of `second`, or else from all in the present."""
    texts = (f"{names(each[:1])}[?]" if isinstance(each, tuple) else names([each]) for each in columns)
    listed = f"{'DISTINCT ' if part.static else ''}{', '.join([names(part.keys), *texts])}"
    element_keys = tuple(each[1] for each in columns if isinstance(each, tuple))
    token = token_of(part.table)
    by_token = all(
        each.startswith(token) for each in clause.text.split(" AND ")
    )  # so a guardrail has nothing to forbid
    cql = f"SELECT {listed} FROM {part.table.cql_name} WHERE {clause.text}{'' if by_token else ' ALLOW FILTERING'}"
    level = Consistency.ALL if second is None else Consistency.LOCAL_ONE
    return cql, ReadRequest(element_keys + clause.values, consistency=level, as_of=second)


def clauses_between(part: TablePart, first: RowPosition, last: RowPosition) -> list[Where]:
    """Clauses that cover the rows from `first` to `last`, and little of a wide partition beyond them.

    There are none where null parts of the keys leave nothing to bound the rows by.
    """
    table, size = part.table, len(part.table.partition_key)
    low, high, tokens = known_part(first[0]), known_part(last[0]), (first[1], last[1])
    token = token_of(table)
    if len(part.keys) == size:
        return [Where(f"{token} >= ? AND {token} <= ?", tokens)]
    shared = next((at for at, (a, b) in enumerate(zip(low, high, strict=False)) if a != b), len(low))
    at = max(shared, size)
    if at >= min(len(low), len(high)):
        return []
    column = part.keys[at]
    after, before = ("<=", ">=") if column.descending else (">=", "<=")
    start = _starting_with(part, low[:at], tokens[0]) & where([column], (), (after, low[at]))
    end = where([column], (), (before, high[at]))
    if shared >= size:
        return [start & end]
    return [start, Where(f"{token} > ? AND {token} < ?", tokens), _starting_with(part, high[:at], tokens[1]) & end]


def _starting_with(part: TablePart, key: Key, token: bytes | None) -> Where:
    """The rows of one token whose clustering key starts like that of `key`.

    That start is given twice in an IN list, which no index can serve. With `=`, the server would use an index on a
    clustering column, and would delete the entries of that index that look stale as of the future time.
    """
    clause = Where(f"{token_of(part.table)} = ?", (token,))
    clustering = key[len(part.table.partition_key) :]
    if not clustering:
        return clause
    columns = part.table.clustering_key[: len(clustering)]
    terms = [term(column, value) for column, value in zip(columns, clustering, strict=True)]
    row, values = ", ".join(each.text for each in terms), tuple(value for each in terms for value in each.values)
    return clause & Where(f"({names(columns)}) IN (({row}), ({row}))", values * 2)


class RowProbe:
    """Reads one row as of many different seconds. `reads` counts the requests.

    `unfiltered` says that a guardrail is known to forbid ALLOW FILTERING.
    """

    def __init__(
        self, pool: ConnectionPool, part: TablePart, place: RowPosition, what: str, unfiltered: bool = False
    ) -> None:
        self.reads, self.unfiltered = 0, unfiltered
        self.gone_at = NEVER  # the earliest second as of which the row has been seen to be gone
        self._pool = pool
        self._part = part
        self._key, token = place
        self._token = token
        self._clause = _starting_with(part, known_part(self._key), token)
        self._retries = RetryPolicy(what, pool.retry_seconds)
        # While a replica is down: the coordinator that says so, and how many replicas it takes for alive.
        self._coordinator: Connection | None = None
        self._alive: int | None = None

    async def read_as_of(self, columns: Sequence[Selector], second: int) -> Key | None:
        """These cells of the row as of that second, or None if the row is gone by then."""
        while True:
            try:
                pinned = self._coordinator if self._coordinator and not self._coordinator.failure else None
                rows = await self._read(pinned or await self._replica(), columns, second)
            except RequestError as error:
                await self._retries.wait(error)
            else:
                self._retries.progressed()
                size = len(self._key)
                found = next((row[size:] for page in rows for row in page.values() if row[:size] == self._key), None)
                if found is None:
                    self.gone_at = min(self.gone_at, second)
                return found

    async def reconcile(self) -> bool:
        """Have every replica that can answer a `read_as_of` hold the same row. Returns whether that could be done."""
        self._coordinator = None
        while True:
            try:
                coordinator = await self._replica()
                if (unavailable := await self._read_from_all(coordinator)) is None:
                    return True
                alive = unavailable.alive or 0
                if alive > max(_EVERY_LIVE_REPLICA):
                    return False
                if alive not in _EVERY_LIVE_REPLICA:
                    raise unavailable
                await self._read(coordinator, self._part.values, None, _EVERY_LIVE_REPLICA[alive])
            except RequestError as error:
                await self._retries.wait(error)
            else:
                self._coordinator, self._alive = coordinator, alive
                return True

    async def stayed_reconciled(self) -> bool:
        """False if a replica that was down at `reconcile` may have come back and answered since."""
        if self._coordinator is None:
            return True
        try:
            unavailable = await self._read_from_all(self._coordinator)
        except RequestError:
            return False
        return unavailable is not None and unavailable.alive == self._alive

    async def _read_from_all(self, coordinator: Connection) -> RequestError | None:
        """Returns the error if a replica is down, in which case the coordinator has asked none of them."""
        try:
            await self._read(coordinator, self._part.values, None)
        except RequestError as error:
            if error.alive is None:
                raise
            return error
        return None

    async def _replica(self) -> Connection:
        return await self._pool.connection(await owners_of(self._pool, self._part, self._token))

    async def _read(
        self, through: Connection, columns: Sequence[Selector], second: int | None, level: Consistency | None = None
    ) -> list[Rows]:
        """Where a guardrail forbids ALLOW FILTERING, the row's whole partition is read instead, if that is small."""
        whole = _starting_with(self._part, (), self._token)
        while True:
            self.reads += 1
            cql, read = select(self._part, columns, whole if self.unfiltered else self._clause, second)
            read = replace(read, consistency=level or read.consistency)
            try:
                if not self.unfiltered:
                    return await through.every_page(cql, read)
                page = await through.read(cql, replace(read, page_size=_MOST_UNFILTERED_ROWS))
            except RequestError as error:
                if error.code != ErrorCode.INVALID:
                    raise
                if self.unfiltered or self._clause == whole:
                    raise ProbeRefusedError from error
                self.unfiltered = True
                continue
            if page.paging_state is not None:
                raise ProbeRefusedError
            return [page]


async def owners_of(pool: ConnectionPool, part: TablePart, token: bytes | None) -> Owners | None:
    """Return the replicas of a token, if the pool has reason to prefer them."""
    placement = await pool.placement(part.table.keyspace)
    return placement.owners_of(Ring.decode(token)) if placement else None
