"""Measures each table's writes from the nodes' commit logs: their rate, the size of their rows, and their hottest key.

This works on Cassandra 3.11 too, which reports no counts. The logs give keys and no sizes, so some of the written rows
are then read from the source and measured.
"""

from __future__ import annotations

import asyncio
import random
import secrets
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace

import numpy as np

from migrate.assess.footprint import replication_factors
from migrate.assess.traffic.observation import UNCOUNTED_WRITES
from migrate.assess.traffic.rates import MeasuredRates, TableRates
from migrate.clock import SYSTEM_CLOCK
from migrate.cluster.pool import ConnectionPool
from migrate.cluster.session import Session
from migrate.config.follow import FollowSettings
from migrate.cql.cells import Cells, stack
from migrate.cql.quoting import quote_name
from migrate.cql.schema import Keyspace, Table
from migrate.cql.values import split_cells
from migrate.errors import IncompleteError
from migrate.feeds.api import Changes, Feed
from migrate.feeds.commit_log.feed import open_commit_logs
from migrate.formatting import duration
from migrate.keyspaces.meter import RowMeter, write_units
from migrate.wire.messages import ReadRequest

_SAMPLED_ROWS = 300  # of each table
_MOST_KEYS = 100_000  # that are taken from the feed at a time, and that are counted in one step
_TAKE_SECONDS = 0.25
_CATCH_UP_SECONDS = 30  # that the logs may take to show the last writes, as compressed ones do
_RETRY_SECONDS = 10
_AT_ONCE = 16


@dataclass
class _TableWrites:
    notices: int = 0
    peak: float = 0  # notices a second
    hottest: float = 0
    sample: list[bytes] = field(default_factory=list)  # of the notices, so that a row counts as often as it is written
    step: Counter[int] = field(default_factory=Counter)  # by the hash of the partition key
    step_notices: int = 0


class WriteCounter:
    """Counts a feed's notices in steps. A step ends when the feed is complete for at least one more second."""

    def __init__(self, keyspace: Keyspace, began: float) -> None:
        self._keyspace, self._began, self._step_began = keyspace, began, began
        self._draw = random.Random(0)
        self.tables: dict[str, _TableWrites] = defaultdict(_TableWrites)
        self.seconds = 0.0
        self.gaps: dict[str, None] = {}

    def add(self, changes: Changes) -> None:
        self.gaps |= dict.fromkeys(gap.cause for gap in changes.gaps)
        for name, keys in changes.notices:
            own, width = self.tables[name], len(self._keyspace.tables[name].partition_key)
            own.step.update(Cells.of(keys).fields(width).pack().hashes().tolist())
            if len(own.step) > _MOST_KEYS:
                own.step = Counter(dict(own.step.most_common(_MOST_KEYS // 10)))
            for seen, key in enumerate(keys, own.notices + own.step_notices + 1):
                if len(own.sample) < _SAMPLED_ROWS:
                    own.sample.append(key)
                elif (place := int(self._draw.random() * seen)) < _SAMPLED_ROWS:
                    own.sample[place] = key
            own.step_notices += len(keys)
        if (length := changes.complete_until - self._step_began) >= 1:
            for own in self.tables.values():
                own.peak = max(own.peak, own.step_notices / length)
                own.hottest = max(own.hottest, max(own.step.values(), default=0) / length)
                own.notices, own.step_notices, own.step = own.notices + own.step_notices, 0, Counter()
            self._step_began, self.seconds = changes.complete_until, changes.complete_until - self._began


def watch_writes(
    session: Session, keyspace: Keyspace, settings: FollowSettings, seconds: float, notify: Callable[[str], None]
) -> MeasuredRates:
    """Read the commit logs for this long. The readers remove their spools from the nodes afterwards."""
    notify(f"Reading the commit logs for {duration(seconds)}")
    feed = open_commit_logs(
        session, keyspace.name, list(keyspace.tables), settings, f"assess-{secrets.token_hex(4)}", None
    )
    try:
        counter = _count(feed, keyspace, max(seconds, 1))
    finally:
        feed.close(finished=True)
    replicas = min(sum(replication_factors(keyspace)) or 1, len(session.members))
    sizes = asyncio.run(_measure_rows(session, keyspace, counter.tables))
    tables = {}
    for name, table in keyspace.tables.items():
        own, (units, row_bytes) = counter.tables[name], sizes.get(name, (None, None))
        tables[table.full_name] = TableRates(
            writes=own.notices / replicas / counter.seconds,
            units_per_write=units,
            row_bytes=row_bytes,
            peak_writes=own.peak / replicas,
            hottest_key_write_units=own.hottest / replicas * (units or 1),
        )
    gaps = (f"The commit logs may lack some writes. {cause}" for cause in counter.gaps)
    length = duration(counter.seconds)
    if not any(each.writes for each in tables.values()):
        return MeasuredRates(
            "commit log", counter.seconds, notes=(f"The commit logs showed no write in {length}.", *gaps)
        )
    basis = f"The rates, sizes and hot keys of writes come from {length} of the commit logs."
    return MeasuredRates("commit log", counter.seconds, tables, notes=(basis, *gaps))


def with_counted_reads(written: MeasuredRates, counted: MeasuredRates) -> MeasuredRates:
    """Combine the writes of the commit logs with the reads that the nodes counted, if they did."""
    if not (written.tables and counted.tables):
        better = written if written.tables else counted
        notes = written.notes + (("Reads are not in the commit log.",) if written.tables else ()) + counted.notes
        return replace(better, notes=notes)
    tables = dict(counted.tables)
    for name, own in written.tables.items():
        reads = tables.get(name, TableRates())
        tables[name] = replace(
            own, reads=reads.reads, local_one_share=reads.local_one_share, peak_reads=reads.peak_reads
        )
    notes = tuple(each for each in counted.notes if each != UNCOUNTED_WRITES) + written.notes
    return replace(written, tables=tables, peak_requests=counted.peak_requests, notes=notes)


def _count(feed: Feed, keyspace: Keyspace, seconds: float) -> WriteCounter:
    """Counting starts once the feed has caught up, so that the time it took to start does not pass for a burst."""
    counter, opened_at, moved_at, until = None, SYSTEM_CLOCK.now(), SYSTEM_CLOCK.monotonic(), 0.0
    while counter is None or counter.seconds < seconds:
        changes = feed.take(_TAKE_SECONDS, _MOST_KEYS)
        feed.acknowledge(changes.position)
        if counter:
            counter.add(changes)
        elif changes.complete_until >= opened_at:
            counter = WriteCounter(keyspace, changes.complete_until)
        if changes.complete_until > until:
            moved_at, until = SYSTEM_CLOCK.monotonic(), changes.complete_until
        elif SYSTEM_CLOCK.monotonic() - moved_at > _CATCH_UP_SECONDS:
            raise IncompleteError(" ".join(["The readers of the commit logs have stopped.", *changes.problems]))
    return counter


async def _measure_rows(
    session: Session, keyspace: Keyspace, tables: Mapping[str, _TableWrites]
) -> dict[str, tuple[float, float | None]]:
    """Return each table's mean units of a write, and the mean size of its written rows. A delete takes one unit."""
    slots, found = asyncio.Semaphore(_AT_ONCE), {}

    async def read(table: Table, key: bytes) -> Cells:
        values = split_cells(key)[: len(table.primary_key)]
        names = ", ".join(quote_name(column.name) for column in table.columns)
        where = " AND ".join(f"{quote_name(column.name)} = ?" for column in table.primary_key[: len(values)])
        cql = f"SELECT {names} FROM {table.cql_name} WHERE {where} LIMIT 1"
        async with slots:
            return stack(
                [page.cells() async for page in pool.pages(cql, ReadRequest(values), f"read {table.full_name}")]
            )

    with closing(ConnectionPool(session.cluster_info, _RETRY_SECONDS)) as pool:
        for name, own in tables.items():
            table, weights = keyspace.tables[name], Counter(key for key in own.sample if None not in split_cells(key))
            if not weights:
                continue
            rows = await asyncio.gather(*(read(table, key) for key in weights))
            sizes = RowMeter(table).row_sizes(table.columns, stack(rows), table.default_ttl > 0)
            counts = np.array([count for count, row in zip(weights.values(), rows, strict=True) if len(row)], np.int64)
            units = (int((write_units(sizes) * counts).sum()) + weights.total() - int(counts.sum())) / weights.total()
            found[name] = units, float(np.average(sizes, weights=counts)) if len(counts) else None
    return found
