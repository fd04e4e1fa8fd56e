"""The steps that `verify`, `sync` and the rollback are made of. Each step runs over several tables at once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from migrate import clock
from migrate.cluster.ring import Ring, TokenRange
from migrate.config.choices import Mode
from migrate.engines.api import JobAssignment, Outcome
from migrate.errors import MigrateError
from migrate.load import survey
from migrate.load.gate import Gate
from migrate.load.side import TableSide
from migrate.load.transfer import TablePair, Transfer
from migrate.load.write.guarded_writer import Permit
from migrate.plan.table_plan import TablePlan
from migrate.state import parquet
from migrate.state.counts import Count, Counts
from migrate.state.journal import Journal
from migrate.state.units import Task
from migrate.verify import suspects
from migrate.verify.baseline import Baseline
from migrate.verify.fingerprint_job import FingerprintJob
from migrate.verify.recheck_job import CONFIRMED, UNSETTLED, RecheckJob, exposes_hidden_expiry
from migrate.verify.recorded_expiries import recorded_expiries
from migrate.verify.repair_job import KEYS, RepairJob
from migrate.verify.table_join import open_table_join

JOB_MODULES = FingerprintJob.__module__, RepairJob.__module__
_FREEZE_STEADY_SECONDS = 2  # long enough for a cell that has just expired on one side to expire on the other
_MOST_RECHECKS = 5
_SAMPLE_WINDOWS = 64
_RECHECK = "recheck"

Suspects = Mapping[str, Iterable[pa.Table]]  # by table


def steady_seconds(plan: TablePlan) -> float:
    """Return how long a difference must last to be believed.

    Under dual writes, a write needs time to reach both sides.
    """
    return max(plan.settle_seconds if plan.mode is not Mode.FREEZE else 0, _FREEZE_STEADY_SECONDS)


def comparable(pair: TablePair) -> tuple[TableSide, TableSide]:
    """Return the two sides, without the expensive reads for hidden expiries unless the other side can show them too."""
    source, target = pair.source, pair.target
    if source.recovers_ttl and target.recovers_ttl:
        return source, target
    shown = (each.name for each in pair.plan.target.columns if not each.is_key and each.name not in target.unreadable)
    exposed = any(exposes_hidden_expiry(pair.plan, source, name) for name in shown)
    return source if exposed else source.without_ttl_recovery(), target.without_ttl_recovery()


@dataclass
class Findings:
    """The files that list a table's differences: those that are confirmed, and those that changed at every read."""

    confirmed: list[Path] = field(default_factory=list)
    changing: list[Path] = field(default_factory=list)

    def rows(self) -> Iterable[pa.Table]:
        return parquet.read(self.confirmed + self.changing, suspects.SCHEMA)

    def counts(self) -> Counts:
        counts = Counts({Count.CHANGING: sum(map(len, parquet.read(self.changing, suspects.SCHEMA, ["static"])))})
        for table in parquet.read(self.confirmed, suspects.SCHEMA, ["kind", "counted"]):
            counts.update(table.filter(table["counted"])["kind"].to_pylist())
        return counts


class Passes:
    """Runs scans, rechecks and repairs on the engine, and collects each table's errors in `errors`."""

    def __init__(self, transfer: Transfer) -> None:
        self.transfer = transfer
        self.journal = transfer.journal
        self.errors: dict[str, list[MigrateError]] = defaultdict(list)
        self._pairs = {pair.name: pair for pair in transfer.pairs}
        self._rounds = count(1)
        self.discard_rechecks()

    def discard_rechecks(self) -> None:
        for task in self.journal.tasks():
            if task.kind.startswith(_RECHECK):
                self.journal.clear(task)

    def scan(self, activity: str, jobs: Mapping[Task, FingerprintJob], sample: float | None = None) -> None:
        """Fingerprint whole tables, or a share of each. A task that the journal already has is resumed."""
        new = {task: job.side for task, job in jobs.items() if not self.journal.units(task)}
        seed = clock.now() % 1
        for is_source in (True, False):
            sides = {task: side for task, side in new.items() if side.is_source is is_source}
            cuts = _ranges(list(sides.values()), sample, seed)
            with self.journal.transaction():
                for task, ranges in zip(sides, cuts, strict=True):
                    self.journal.add_units(task, ranges)
        self.add_errors(self.transfer.engine.run(activity, _assignments(self.journal, jobs)))

    def settle(self, found: Suspects, sides: Callable[[TablePair], tuple[TableSide, TableSide]]) -> dict[str, Findings]:
        """Read the suspects again until each is equal, is confirmed as a difference, or has changed at every read."""
        findings = {name: Findings() for name in found}
        for attempt in range(_MOST_RECHECKS):
            tasks = self.queue(f"{_RECHECK}-{next(self._rounds)}", found)
            if attempt and tasks:
                pause = max(steady_seconds(self._pairs[task.table].plan) for task in tasks)
                self.transfer.engine.wait("waiting to read differences again", clock.now() + pause)
            jobs = []
            for task in tasks:
                pair = self._pairs[task.table]
                jobs.append(JobAssignment(task, RecheckJob(pair.plan, *sides(pair), steady_seconds(pair.plan))))
            self.add_errors(self.transfer.engine.run("recheck", jobs))
            for task in tasks:
                findings[task.table].confirmed += self.journal.paths(task, CONFIRMED)
                findings[task.table].changing = self.journal.paths(task, UNSETTLED)
            found = {task.table: parquet.read(findings[task.table].changing, suspects.SCHEMA) for task in tasks}
        return findings

    def repair(self, kind: str, found: Suspects, gate: Gate, permits: Mapping[str, Permit]) -> list[Task]:
        """Repair the suspects, and return the tasks whose receipts say what was done.

        Under dual writes a row is repaired only if it has not changed for twice the settle time. The repair's
        timestamp, which is one settle time ago, is then later than what it replaces and earlier than the application's
        next write.
        """
        keys = {name: self._with_last_written(self._pairs[name], tables) for name, tables in found.items()}
        tasks, work = self.queue(kind, keys, KEYS), []
        for task in tasks:
            pair = self._pairs[task.table]
            steady = 2 * pair.plan.settle_seconds if pair.plan.mode is not Mode.FREEZE else 0
            job = RepairJob(pair.plan, pair.source, pair.target, steady, task, permits[task.table])
            work.append(gate.assignment(kind, pair, job))
        self.add_errors(self.transfer.write(kind, work))
        return tasks

    def _with_last_written(self, pair: TablePair, tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
        """Add to each suspect the hidden expiries that it was last written with, if the target cannot tell them."""
        if pair.target.recovers_ttl or not pair.target.ttl_enabled:
            yield from (parquet.widened(table, KEYS) for table in tables)
            return
        with TemporaryDirectory(prefix="join-", dir=self.journal.folder) as folder:
            if not parquet.write(path := Path(folder, "suspects.parquet"), suspects.SCHEMA, tables):
                return
            with open_table_join(self.transfer.engine) as join:
                join.register("suspects", [path], suspects.SCHEMA)
                baseline = Baseline(self.journal, pair.name).paths(fetch=False)
                join.register("baseline", baseline, where="hidden_expiries IS NOT NULL")
                yield from join.rows("""
                    SELECT s.*, b.hash AS written_hash, b.hidden_expiries AS written_expiries
                    FROM suspects s LEFT JOIN (SELECT DISTINCT ON (static, key) * FROM baseline) b USING (static, key)
                    ORDER BY static DESC, key""")

    def queue(self, kind: str, found: Suspects, schema: pa.Schema = suspects.SCHEMA) -> list[Task]:
        """Give each table that has suspects a task of this kind to read them, in place of any earlier such task."""
        tasks = []
        for name, tables in found.items():
            task = Task(kind, name)
            self.journal.clear(task)
            path = self.journal.new_file(task, "keys")
            if lists := parquet.write_key_lists(path, schema, tables):
                self.journal.add_units(task, lists)
                tasks.append(task)
            else:
                self.journal.clear(task)
        return tasks

    def add_errors(self, outcome: Outcome) -> None:
        for task, errors in outcome.errors.items():
            self.errors[task.table] += errors


def _assignments(journal: Journal, jobs: Mapping[Task, FingerprintJob]) -> list[JobAssignment]:
    """Let each lookup table share its base table's scan of the source, if both read that in the same way."""
    base_tasks = {
        task: base
        for task, job in jobs.items()
        if job.plan.base_table
        and job.side.is_source
        and (base := Task(task.kind, job.plan.base_table)) in jobs
        and jobs[base].side.recovers_ttl == job.side.recovers_ttl
    }
    lookups: dict[Task, dict[str, FingerprintJob]] = defaultdict(dict)
    for task, base in base_tasks.items():
        lookups[base][task.table] = jobs[task]
    return [
        JobAssignment(
            task,
            replace(job, lookups=lookups[task], task=task),
            base_task=base_tasks.get(task),
            index=recorded_expiries(journal, task.table, on_source=job.side.is_source),
        )
        for task, job in jobs.items()
    ]


def _ranges(sides: Sequence[TableSide], sample: float | None, seed: float) -> list[list[TokenRange]]:
    """Return the token ranges to scan for each side.

    A sample is a window in each of many ranges. If both sides have the same tokens, their windows coincide.
    """
    if not sides:
        return []
    if sample is None:
        return survey.ranges(sides[0].cluster_info, [side.table for side in sides])
    start = seed * (1 - sample)
    pieces = Ring.of(sides[0].cluster_info.partitioner).whole.split(_SAMPLE_WINDOWS)
    windows = [TokenRange(each.token_at(start) - 1, each.token_at(start + sample)) for each in pieces]
    return [windows] * len(sides)
