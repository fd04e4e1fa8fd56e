"""The records of each table's change stream, in shards that close, hand over to their children, and are trimmed."""

import heapq
import secrets
from bisect import bisect_left
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple
from zlib import crc32

from migrate.clock import Clock
from migrate.keyspaces.capacity_changes import DAY
from migrate.rehearsal.options import Options
from migrate.rehearsal.schema.catalog import SchemaCatalog, TableEntry

USER, TTL = "USER", "TTL"
_SHARD_COUNTS = 2, 3, 1  # of each generation in turn, so that shards both split and merge
_MOST_RECORDS = 1_000_000  # in one stream. Past this, the oldest shards are trimmed early, to bound memory.

Key = tuple[bytes, ...]  # a primary key's cells, or only those of its partition key


class Record(NamedTuple):
    sequence: int
    created_at: float
    date: float  # by the date that `advance_clock` moves
    origin: str
    key: Key


@dataclass
class Shard:
    id: str
    parents: list[str]
    first: int  # its starting sequence number
    last: int | None = None  # its ending sequence number, once it has closed
    closed_on: float = 0
    trimmed: int = 0  # the sequence number of the last record that has been trimmed
    records: list[Record] = field(default_factory=list)
    calls: deque[float] = field(default_factory=deque)  # the times of the last second's reads
    pages: int = 0


class Stream:
    """One stream of one table. Turning `cdc` off closes it for good, and turning it on again makes another."""

    def __init__(self, arn: str, entry: TableEntry, options: Options, clock: Clock, date: Callable[[], float]) -> None:
        self.arn, self.table, self.label = arn, entry.table, entry.settings.stream or ""
        self.view = entry.settings.value("cdc_specification", "view_type")
        self.shards: dict[str, Shard] = {}
        self._options, self._clock, self._date = options, clock, date
        self._open: list[Shard] = []
        self._sequences, self._generations = count(1), count()
        self._expiries: dict[Key, float] = {}
        self._due: list[tuple[float, Key]] = []
        self._next_generation()

    @property
    def enabled(self) -> bool:
        return bool(self._open)

    def add(self, key: Key, ttl: int = 0, origin: str = USER) -> None:
        """Records a change. With a `ttl`, a second record follows at the expiry, unless the key is written again."""
        if not self.enabled:
            return
        now, shard = self._clock.now(), self._open[crc32(b"".join(key)) * len(self._open) >> 32]
        shard.records.append(Record(next(self._sequences), now, self._date(), origin, key))
        self._expiries.pop(key, None)
        if ttl and len(self._due) < _MOST_RECORDS:
            self._expiries[key] = now + ttl
            heapq.heappush(self._due, (now + ttl, key))
        if len(shard.records) >= self._options.shard_records:
            self._next_generation()
            self._trim()

    def disable(self) -> None:
        for shard in self._open:
            shard.last, shard.closed_on = next(self._sequences), self._date()
        self._open = []

    def catch_up(self) -> None:
        """Does what time alone does to a stream: it records expiries, and trims old records."""
        while self._due and self._due[0][0] <= self._clock.now():
            at, key = heapq.heappop(self._due)
            if self._expiries.get(key) == at:
                self.add(key, origin=TTL)
        self._trim()

    def _next_generation(self) -> None:
        """Closes the open shards. Each new one names as its parents those that held a part of its keys."""
        parents, width = self._open, _SHARD_COUNTS[next(self._generations) % len(_SHARD_COUNTS)]
        self.disable()
        for at in range(width):
            overlapping = parents[at * len(parents) // width : -(-(at + 1) * len(parents) // width)]
            first = next(self._sequences)
            shard = Shard(f"shardId-{first:020}-{secrets.token_hex(4)}", [each.id for each in overlapping], first)
            self.shards[shard.id] = shard
            self._open.append(shard)

    def _trim(self) -> None:
        oldest, held = self._date() - DAY, sum(len(each.records) for each in self.shards.values())
        for shard in list(self.shards.values()):
            if shard.last is not None and (shard.closed_on < oldest or held > _MOST_RECORDS):
                held -= len(self.shards.pop(shard.id).records)
            elif old := bisect_left(shard.records, oldest, key=lambda record: record.date):
                shard.trimmed = shard.records[old - 1].sequence
                del shard.records[:old]


class Streams:
    """The streams of all tables, which follow the tables' settings. Their records last only as long as the process."""

    def __init__(
        self,
        catalog: SchemaCatalog,
        arn_of: Callable[[TableEntry], str | None],
        options: Options,
        clock: Clock,
        date: Callable[[], float],
    ) -> None:
        self.options, self.clock, self.date = options, clock, date
        self._catalog, self._arn_of = catalog, arn_of
        self._by_arn: dict[str, Stream] = {}

    def of(self, entry: TableEntry) -> Stream | None:
        """Returns the stream that records this table's changes, if it has one."""
        if not (entry.settings.is_enabled("cdc_specification") and (arn := self._arn_of(entry))):
            return None
        if arn not in self._by_arn:
            self._by_arn[arn] = Stream(arn, entry, self.options, self.clock, self.date)
        return self._by_arn[arn]

    def current(self) -> dict[str, Stream]:
        """Returns each stream by its ARN, including those that have been turned off."""
        enabled = {self.of(entry) for entry in self._catalog.tables.values() if entry.settings.stream}
        for stream in self._by_arn.values():
            if stream not in enabled:
                stream.disable()
        return self._by_arn
