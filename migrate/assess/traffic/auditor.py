"""Reads a full query log to its end, and sums up what Keyspaces would refuse and charge."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from migrate.assess.traffic.block import BatchChecker, CheckedBlock, RequestKind
from migrate.assess.traffic.peaks import Timeline
from migrate.assess.traffic.plans import StatementPlan, TargetTables
from migrate.assess.traffic.rates import MeasuredRates, TableRates
from migrate.assess.traffic.summary import OTHER_SHAPES, Problem, ShapeUse, TrafficSummary
from migrate.assess.traffic.tables import TableTally
from migrate.cql.kernels import Ints
from migrate.cql.statements import QualifiedName
from migrate.formatting import duration, iso_time
from migrate.keyspaces import usage
from migrate.keyspaces.rules import Context, Finding, check
from migrate.plurals import counted, some_of
from migrate.querylog.log import QueryLog
from migrate.querylog.requests import RequestBlock
from migrate.querylog.statements import StatementCache

_MOST_SHAPES = 1_000  # and as many again that are refused
_MOST_PROBLEMS = 2_000
_LEAST_COVERED = 0.85
_NUMBER = re.compile(r"\b\d[\d,]*")


def audit_traffic(
    paths: Iterable[Path],
    target: TargetTables,
    keyspace: str | None = None,
    nodes: int | None = None,
    show_keys: bool = False,
) -> TrafficSummary:
    """Audit the logs. `nodes` is how many nodes take the application's requests, if that is known."""
    log, auditor = QueryLog(paths), _TrafficAuditor(target, keyspace, show_keys)
    for not_before, block in log.blocks():
        auditor.add(block, not_before)
    return auditor.summary(log, nodes)


class _TrafficAuditor:
    def __init__(self, target: TargetTables, keyspace: str | None, show_keys: bool) -> None:
        self._target, self._keyspace = target, keyspace
        self._statements = StatementCache(lambda logged: StatementPlan(logged, target))
        self._batches, self._tables, self._timeline = BatchChecker(target), TableTally(show_keys), Timeline()
        self._shapes: dict[tuple[str, tuple[str, ...]], ShapeUse] = {}
        self._problems: dict[object, Problem] = {}
        self._refused_by_rule: Counter[str] = Counter()
        self._ttl_writes: set[QualifiedName] = set()
        self._unknown: set[str] = set()
        self._accepted_write_units = 0.0
        self._housekeeping = self._unchecked = self._left_out = self._own_reads = 0

    def add(self, block: RequestBlock, not_before: int) -> None:
        checked = CheckedBlock(block, self._tables)
        for executions in self._statements.split(block):
            plan = executions.plan
            is_wanted = self._keyspace is None or plan.logged.is_in(self._keyspace)
            if plan.logged.is_toolkits:
                is_wanted, self._own_reads = False, self._own_reads + len(executions.members)
            checked.add(executions, is_wanted)
            if is_wanted:
                self._ttl_writes.update(plan.ttl_writes)
                if not plan.is_checked and len(self._unknown) < _MOST_SHAPES:
                    self._unknown.update(plan.tables or [plan.logged.shape])
        checked.finish(self._batches)
        self._tables.advance(not_before // 1000)
        self._count(block, checked)

    def _count(self, block: RequestBlock, checked: CheckedBlock) -> None:
        by_problem: dict[Problem, list[Ints]] = {}
        for problem, requests in checked.problems:
            by_problem.setdefault(self._first_like(problem), []).append(requests)
        by_rule: dict[str, list[Ints]] = {}
        refused = np.zeros(len(block), bool)
        for problem, parts in by_problem.items():
            if problem.refuses:
                by_rule.setdefault(problem.rule, []).extend(parts)
                refused[np.concatenate(parts)] = True
        self._refused_by_rule.update({rule: len(np.unique(np.concatenate(parts))) for rule, parts in by_rule.items()})

        counts = checked.is_application | refused  # a driver's own request matters only if it would fail
        uses: list[ShapeUse] = []
        use_of = np.zeros(len(block), np.int64)
        for kind, requests in checked.kinds:
            if len(requests := requests[counts[requests]]):
                use = self._use(kind, refusals := int(refused[requests].sum()))
                use.requests += len(requests)
                use.refused += refusals
                use.write_units += float(checked.write_units[requests].sum())
                use.read_units += float(checked.read_units[requests].sum())
                use_of[requests] = len(uses)
                uses.append(use)
        for problem, parts in by_problem.items():
            hits = np.bincount(use_of[np.unique(np.concatenate(parts))])
            for index in np.flatnonzero(hits).tolist():
                uses[index].problems[problem] += int(hits[index])

        amounts = (np.maximum(checked.operations, 1), checked.write_units, checked.read_units)
        self._timeline.add(block.times[counts], *(each[counts] for each in amounts))
        self._accepted_write_units += float(checked.write_units[~refused].sum())
        self._housekeeping += int((checked.is_housekeeping & ~counts).sum())
        self._left_out += int((~checked.is_housekeeping & ~counts & (block.member_counts > 0)).sum())
        self._unchecked += int((checked.is_unchecked & ~refused).sum())

    def _first_like(self, problem: Problem) -> Problem:
        """Problems that differ only in their numbers are counted under the first. Past a limit, so are a rule's."""
        key = problem.rule, problem.refuses, problem.table, _NUMBER.sub("", problem.message)
        if key not in self._problems and len(self._problems) >= _MOST_PROBLEMS:
            return self._problems.setdefault(key[:2], problem._replace(table=None))
        return self._problems.setdefault(key, problem)

    def _use(self, kind: RequestKind, refusals: int) -> ShapeUse:
        key = kind.shape, kind.tables
        if key not in self._shapes and len(self._shapes) >= _MOST_SHAPES * (2 if refusals else 1):
            key = OTHER_SHAPES, ()
        return self._shapes.get(key) or self._shapes.setdefault(key, ShapeUse(*key))

    def summary(self, log: QueryLog, nodes: int | None) -> TrafficSummary:
        logged_nodes = log.nodes
        scale = max((nodes or 0) / logged_nodes, 1)
        seconds, timeline = self._timeline.finish(scale)
        rates = self._tables.rates(seconds, scale)
        if rates:  # The log would show any request, so a table that is not in it had none.
            rates = {table.full_name: TableRates(0, 0) for table in self._target.schema.tables()} | rates
        basis = self._basis(log, nodes, seconds, timeline[0].second) if timeline else ()
        peak = max((each.requests[1] for each in timeline), default=None)
        return TrafficSummary(
            len(log.files),
            logged_nodes,
            scale,
            MeasuredRates("query log", seconds, rates, peak, tuple(basis)),
            sorted(self._shapes.values(), key=lambda each: (-each.refused, -each.requests, each.shape)),
            dict(self._refused_by_rule.most_common()),
            self._accepted_write_units,
            timeline,
            self._tables.hot_keys(self._target.schema),
            list(self._capacity_findings(rates, scale)),
            frozenset(self._ttl_writes),
            self._housekeeping,
            self._unchecked,
            log.unread,
            [*map(str, log.unread), *self._gaps()],
        )

    def _basis(self, log: QueryLog, nodes: int | None, seconds: float, start: int) -> Iterator[str]:
        logged = log.nodes
        yield (
            f"Rates come from {duration(seconds)} of the query log of {counted(logged, 'node')}, from "
            f"{iso_time(start)}."
        )
        if nodes is None:
            yield "A node logs only the requests that it coordinates, so the rates leave out those of any other node."
        elif nodes > logged:
            yield f"They are scaled up to {nodes} nodes, as if each takes as many requests. Those of hot keys are not."
        if logged > 1 and (covered := (log.file_seconds / logged + 1) / seconds) < _LEAST_COVERED:
            yield (
                f"The nodes' logs cover different times, each about {covered:.0%} of the whole, so the mean rates may "
                "be too low. Give the files of a time when every node was logged."
            )

    def _gaps(self) -> Iterator[str]:
        if self._unchecked:
            cause = (
                "The schema lacks these, or they do not fit it" if self._target.schema.keyspaces else "Give a schema"
            )
            yield (
                f"{counted(self._unchecked, 'logged request')} could not be checked in full, and their units are "
                f"rough. {cause}: {some_of(sorted(self._unknown), 5)}."
            )
        if self._own_reads:
            yield f"Left out: {counted(self._own_reads, 'logged read')} in the form of this toolkit's own scans."
        if elsewhere := self._left_out - self._own_reads:
            yield f"Left out: {counted(elsewhere, 'logged request')} to keyspaces other than {self._keyspace}."

    def _capacity_findings(self, rates: dict[str, TableRates], scale: float) -> Iterator[Finding]:
        context, peaks = Context(self._target.schema, self._target.quotas), self._tables.peak_units(scale)
        for table in self._target.schema.tables():
            if own := rates.get(name := table.full_name):
                hottest = own.hottest_key_write_units or 0, own.hottest_key_reads or 0
                yield from check(usage.Traffic(table, peaks.get((name, True), 0), peaks.get((name, False), 0)), context)
                yield from check(usage.BusiestKey(table, *hottest, reads_fan_out=own.reads_span_rows), context)
