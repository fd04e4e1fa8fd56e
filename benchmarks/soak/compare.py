"""Two Cassandra tables compared through the driver alone: every cell as bytes, and every expiry.

Both sides must have Murmur3 tokens and be Cassandra 5.0, whose TTL() shows each element of a collection.

The source is read at ALL, which misses no write and makes its replicas agree. A read as of a later time then asks one
replica only, because read repair would otherwise write the expiries that it sees to the others.
"""

import struct
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from itertools import pairwise
from typing import IO, Any

from cassandra import ConsistencyLevel, protocol
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, ResponseFuture, Session
from cassandra.policies import RoundRobinPolicy
from cassandra.query import tuple_factory

from benchmarks.raw import RawCells

TOLERANCE_SECONDS = 10

_ROWS_AT_ONCE = 20_000
_SHOWN = 5
_NOW_IN_SECONDS = 0x100

Address = tuple[str, int]
Row = tuple[Any, ...]


def raw_as_of(second: int) -> type:
    """Protocol v5 lets a query say what time it is, which the driver has no option for. The result is not paged."""

    class Query(protocol.QueryMessage):
        def send_body(self, body: IO[bytes], version: int) -> None:
            protocol.write_longstring(body, self.query)
            body.write(struct.pack(">HII", ConsistencyLevel.ONE, _NOW_IN_SECONDS, second))

    class Handler(RawCells):
        @classmethod
        def encode_message(cls, message: Any, *arguments: Any, **options: Any) -> Any:
            return super().encode_message(Query(message.query, ConsistencyLevel.ONE), *arguments, **options)

    return Handler


@dataclass
class Comparison:
    rows: int = 0  # on the source
    differences: int = 0
    examples: list[str] = field(default_factory=list)

    def differ(self, example: str) -> None:
        self.differences += 1
        if len(self.examples) < _SHOWN:
            self.examples.append(example)


@dataclass(frozen=True)
class _Shape:
    partition: list[str]
    keys: list[str]
    values: list[str]
    timed: list[str]

    @classmethod
    def read(cls, session: Session, keyspace: str, table: str) -> "_Shape":
        cql = "SELECT position, column_name, kind, type FROM system_schema.columns WHERE keyspace_name = %s AND "
        columns = sorted(session.execute(cql + "table_name = %s", [keyspace, table]))
        partition, clustering, statics, regulars = (
            [name for _, name, kind, _ in columns if kind == wanted]
            for wanted in ("partition_key", "clustering", "static", "regular")
        )
        values = statics + regulars
        counters = any(type == "counter" for *_, type in columns)
        return cls(partition, partition + clustering, values, [] if counters else values)

    def selects(self, table: str, rows: int) -> Iterator[str]:
        """Statements that cover the ring, each with about as many rows as are held in memory."""
        names = ", ".join([*self.keys, *self.values, *(f"TTL({name})" for name in self.timed)])
        token, count = f"token({', '.join(self.partition)})", rows // _ROWS_AT_ONCE + 1
        for low, high in pairwise(-(2**63) + (2**64 - 1) * step // count for step in range(count + 1)):
            yield f"SELECT {names} FROM {table} WHERE {token} > {low} AND {token} <= {high}"


class Comparer:
    def __init__(self, stack: ExitStack, nodes: Sequence[Address], keyspaces: Sequence[str], **login: Any) -> None:
        self._keyspaces = keyspaces
        source, target = nodes
        self._schema = stack.enter_context(tuple_session(source, 4, **login))
        self._present = [
            stack.enter_context(tuple_session(source, 4, ConsistencyLevel.ALL, **login)),
            stack.enter_context(tuple_session(target, 4)),
        ]
        self._future = [
            stack.enter_context(tuple_session(source, 5, **login)),
            stack.enter_context(tuple_session(target, 5)),
        ]
        for session in self._present:
            session.client_protocol_handler = RawCells

    def compare(self, table: str, rows: int, expiries: Sequence[int], found: Comparison) -> None:
        """`rows` is roughly the table's size. TTL() cannot show when a row that is only a key expires, so a table of
        those is also read as of just before and just after each of `expiries`."""
        shape = _Shape.read(self._schema, self._keyspaces[0], table)
        moments = (
            [] if shape.values else [at + step for at in expiries for step in (-TOLERANCE_SECONDS, TOLERANCE_SECONDS)]
        )
        for selects in zip(*(shape.selects(f"{name}.{table}", rows) for name in self._keyspaces), strict=True):
            ours, theirs = _read(self._present, selects, len(shape.keys))
            found.rows += len(ours)
            differing = {
                key: f"{ours.get(key)} on the source, {theirs.get(key)} on the target"
                for key in ours.keys() | theirs.keys()
                if not _same(ours.get(key), theirs.get(key), len(shape.keys) + len(shape.values))
            }
            for second in moments:
                for session in self._future:
                    session.client_protocol_handler = raw_as_of(second)
                ours, theirs = _read(self._future, selects, len(shape.keys))
                for key in ours.keys() ^ theirs.keys():
                    differing.setdefault(key, f"only one side has {key} as of {second}")
            for how in differing.values():
                found.differ(f"{table}: {how}")


@contextmanager
def comparer(nodes: Sequence[Address], keyspaces: Sequence[str], **login: Any) -> Iterator[Comparer]:
    """Each sequence names the source, then the target. `login` has the driver's options for the source."""
    with ExitStack() as stack:
        yield Comparer(stack, nodes, keyspaces, **login)


@contextmanager
def tuple_session(
    node: Address, version: int, level: int = ConsistencyLevel.LOCAL_ONE, **login: Any
) -> Iterator[Session]:
    profile = ExecutionProfile(
        RoundRobinPolicy(), consistency_level=level, request_timeout=120, row_factory=tuple_factory
    )
    profiles = {EXEC_PROFILE_DEFAULT: profile}
    options = {"schema_metadata_enabled": False, "connect_timeout": 30, "control_connection_timeout": 30, **login}
    with Cluster([node[0]], node[1], protocol_version=version, execution_profiles=profiles, **options) as cluster:
        yield cluster.connect()


def _read(sessions: Sequence[Session], selects: Sequence[str], keys: int) -> list[dict[Row, tuple[Row, float]]]:
    """Each side's rows by key, with the time at which their page was asked for. The two sides are read at once."""
    sides: list[dict[Row, tuple[Row, float]]] = [{} for _ in sessions]
    states: dict[int, bytes | None] = dict.fromkeys(range(len(sessions)))
    while states:
        now = time.time()
        pages: dict[int, ResponseFuture] = {
            side: sessions[side].execute_async(selects[side], paging_state=state) for side, state in states.items()
        }
        states = {}
        for side, coming in pages.items():
            page = coming.result()
            sides[side].update({row[:keys]: (row, now) for row in page.current_rows})
            if page.paging_state:
                states[side] = page.paging_state
    return sides


def _same(ours: tuple[Row, float] | None, theirs: tuple[Row, float] | None, cells: int) -> bool:
    if ours is None or theirs is None or ours[0][:cells] != theirs[0][:cells]:
        return False
    if ours[0] == theirs[0]:
        return True
    one, other = ([ttl and ttl + at for cell in row[cells:] for ttl in _ttls(cell)] for row, at in (ours, theirs))
    return len(one) == len(other) and all(
        a == b or (a and b and abs(a - b) <= TOLERANCE_SECONDS) for a, b in zip(one, other, strict=True)
    )


def _ttls(cell: bytes | None) -> list[int | None]:
    """TTL() gives null, an int, or a list with an int or a null for each element."""
    if cell is None or len(cell) == 4:
        return [cell and int.from_bytes(cell)]
    numbers = iter(struct.unpack(f">{len(cell) // 4}i", cell)[1:])
    return [next(numbers) if length > 0 else None for length in numbers]
