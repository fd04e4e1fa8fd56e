"""Measures each table's request rates from what the nodes of a live cluster count, on Cassandra 4.0 and later.

A node counts the reads that it coordinates, which are the application's own. It counts the writes that it applies as a
replica, so those are divided by the number of replicas. Everything here only reads `system_views`.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from typing import Any

from migrate.assess.footprint import replication_factors
from migrate.assess.traffic.rates import MeasuredRates, TableRates
from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.cluster.channel import Channel, RefusedError
from migrate.cluster.each_node import ask_each
from migrate.cluster.session import Session
from migrate.cql.schema import Keyspace, Schema
from migrate.formatting import duration
from migrate.plurals import counted, some_of

SHORT_LOOK_SECONDS = 3
_SOURCE = "node counts"
_WRITES, _READS, _SCANS, _REPLICA_READS = _VIEWS = (
    "local_write_latency",
    "coordinator_read_latency",
    "coordinator_scan_latency",
    "local_read_latency",
)
_MOST_STEPS, _LONGEST_STEP_SECONDS = 60, 10
_INSTEAD = "Give `--workload`, `--tablestats` or `--query-log` for them."
UNCOUNTED_WRITES = (
    "A node counts a batch's rows in one partition as one write, and a failed condition as none. Keyspaces bills each, "
    "and twice in a logged batch, so such writes cost more than is shown. `--query-log` counts them."
)

Counts = Mapping[tuple[str, str], float]  # by view, and by `keyspace.table`


@dataclass(frozen=True)
class NodeCounts:
    at: float  # by the monotonic clock
    generation: int | None  # changes when the node starts again, and so counts from zero
    counts: Counts


@dataclass
class _NodeTotals:
    last: NodeCounts
    seconds: float = 0
    counts: Counter[tuple[str, str]] = field(default_factory=Counter)


class RateMeter:
    """Turns the counts of some nodes, read again and again, into rates of the whole cluster."""

    def __init__(self, schema: Schema, nodes: int) -> None:
        self._nodes = nodes
        self._homes = {
            f"{keyspace.name}.{name}": keyspace
            for keyspace in schema.keyspaces.values()
            for name in (*keyspace.tables, *keyspace.views)
        }
        self._views = {view.full_name for each in schema.keyspaces.values() for view in each.views.values()}
        self._totals: dict[str, _NodeTotals] = {}
        self._peaks: dict[str, tuple[float, float]] = {}
        self.peak_requests = 0.0

    @property
    def nodes_measured(self) -> int:
        return sum(each.seconds > 0 for each in self._totals.values())

    def add(self, by_node: Mapping[str, NodeCounts]) -> None:
        steps = []
        for node, now in by_node.items():
            totals = self._totals.setdefault(node, _NodeTotals(now))
            before, totals.last = totals.last, now
            if now.at > before.at and now.generation == before.generation:
                # A count that fell is of a table that was dropped and made again.
                step = {key: max(count - before.counts.get(key, 0), 0) for key, count in now.counts.items()}
                totals.seconds += now.at - before.at
                totals.counts.update(step)
                steps.append((step, now.at - before.at))
        if steps:
            rates = {name: (each.writes or 0, each.reads or 0) for name, each in self._rates(steps).items()}
            for name, (writes, reads) in rates.items():
                most_writes, most_reads = self._peaks.get(name, (0, 0))
                self._peaks[name] = max(writes, most_writes), max(reads, most_reads)
            self.peak_requests = max(self.peak_requests, sum(map(sum, rates.values())))

    def rates(self, with_peaks: bool) -> dict[str, TableRates]:
        parts = [(each.counts, each.seconds) for each in self._totals.values() if each.seconds]
        return self._rates(parts, self._peaks if with_peaks else None) if parts else {}

    def _rates(
        self, nodes: list[tuple[Any, float]], peaks: Mapping[str, tuple[float, float]] | None = None
    ) -> dict[str, TableRates]:
        """Nodes that did not answer are taken to be as busy as the others."""

        def rate(view: str, name: str) -> float:
            return float(
                sum(counts.get((view, name), 0) / seconds for counts, seconds in nodes) * self._nodes / len(nodes)
            )

        found = {}
        for name, keyspace in self._homes.items():
            replicas, quorum = self._replicas(keyspace)
            reads = rate(_READS, name)
            # A read goes to one replica at LOCAL_ONE, and to a quorum otherwise.
            share = (quorum - rate(_REPLICA_READS, name) / reads) / (quorum - 1) if reads and quorum > 1 else 0
            peak_writes, peak_reads = peaks[name] if peaks else (None, None)
            found[name] = TableRates(
                writes=None if name in self._views else rate(_WRITES, name) / replicas,
                reads=reads + rate(_SCANS, name),
                local_one_share=round(min(max(share, 0), 1), 2),
                peak_writes=peak_writes,
                peak_reads=peak_reads,
            )
        return found

    def _replicas(self, keyspace: Keyspace) -> tuple[int, int]:
        """Return the number of copies of a row in the whole cluster, and how many make a local quorum."""
        factors = replication_factors(keyspace) or [self._nodes]
        return min(sum(factors), self._nodes), min(max(factors), self._nodes) // 2 + 1


def observe(
    session: Session,
    schema: Schema,
    seconds: float | None,
    notify: Callable[[str], None] = lambda _: None,
    clock: Clock = SYSTEM_CLOCK,
) -> MeasuredRates:
    """Watch every node for this long, or else take a short look, which gives no peak."""
    if not session.capabilities.visible_nodes or session.release < (4,):
        note = f"This source does not report its request counts over CQL, as Cassandra does from 4.0 on. {_INSTEAD}"
        return MeasuredRates(_SOURCE, 0, notes=(note,))
    members, length = session.read_members(), seconds or SHORT_LOOK_SECONDS
    steps = max(min(int(length), _MOST_STEPS), ceil(length / _LONGEST_STEP_SECONDS)) if seconds else 1
    meter, unreachable = RateMeter(schema, len(members)), dict[str, None]()
    notify(f"Counting the requests on {counted(len(members), 'node')} for {duration(length)}")
    began = 0.0
    for step in range(steps + 1):
        # A step that began late is not cut short, or a chance burst in it would pass for a peak.
        clock.sleep(max(began + step * length / steps - clock.monotonic(), length / steps / 2) if step else 0)
        answers = ask_each(session, members, partial(_read_counts, clock))
        began = began if step else clock.monotonic()
        counts = {node: each for node, each in answers.by_host_id.items() if each}
        if not counts and not step and not answers.unreachable:
            note = (
                "This login may not read the nodes' request counts. `GRANT SELECT ON KEYSPACE system_views TO` its "
                f"role allows that. {_INSTEAD}"
            )
            return MeasuredRates(_SOURCE, 0, notes=(note,))
        meter.add(counts)
        unreachable |= dict.fromkeys(answers.unreachable)
        if step and clock.monotonic() - began >= length:  # slow nodes make for fewer steps, not for a longer look
            break

    watched, rates = clock.monotonic() - began, meter.rates(with_peaks=bool(seconds))
    if not any(each.writes or each.reads for each in rates.values()):
        note = (
            f"The nodes counted no request to these tables in {duration(watched)}, so the request rates are unknown. "
            "`--observe SECONDS` looks for longer."
        )
        return MeasuredRates(_SOURCE, watched, notes=(note, *_missed(list(unreachable))))
    peak = (
        f"The peak is the busiest {duration(length / steps)}."
        if seconds
        else "That is a short look, which shows no peak: run `--observe 600` in a busy hour."
    )
    basis = f"Rates come from the counts of {counted(meter.nodes_measured, 'node')} over {duration(watched)}. {peak}"
    notes = (basis, UNCOUNTED_WRITES, *_missed(list(unreachable)))
    return MeasuredRates(_SOURCE, watched, rates, meter.peak_requests if seconds else None, notes)


def _missed(unreachable: list[str]) -> Iterator[str]:
    if unreachable:
        yield f"Guess: a node that did not answer was as busy as the others. That is {some_of(unreachable, 3)}."


def _read_counts(clock: Clock, channel: Channel, local: dict[str, Any]) -> NodeCounts | None:
    """Return None if the node lacks the views, or if this login may not read them."""
    counts, before = {}, clock.monotonic()
    try:
        for view in _VIEWS:  # each is read whole, since 4.1 cannot filter it by keyspace
            for row in channel.query(f"SELECT keyspace_name, table_name, count FROM system_views.{view}"):
                counts[view, f"{row['keyspace_name']}.{row['table_name']}"] = row["count"]
    except RefusedError as error:
        if error.transient:
            raise
        return None
    return NodeCounts((before + clock.monotonic()) / 2, local.get("gossip_generation"), counts)
