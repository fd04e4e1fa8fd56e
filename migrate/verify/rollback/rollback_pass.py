"""One pass of a rollback: scan both sides, find the rows that either has changed since the cut-over, and merge them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from migrate import clock
from migrate.engines.api import JobAssignment
from migrate.load.gate import Gate, PlannedChanges
from migrate.load.transfer import TablePair
from migrate.load.write.guarded_writer import Permit
from migrate.plan.reverse import with_original_expiries
from migrate.plan.table_plan import TablePlan
from migrate.plurals import counted
from migrate.state import parquet, rows
from migrate.state.counts import Count
from migrate.state.files import ROLLBACK, file_name
from migrate.state.fingerprints import FINGERPRINTS, HiddenExpiries
from migrate.state.journal import Journal
from migrate.state.rows import REJECTS
from migrate.state.saved_passes import ROLLBACK_TASKS
from migrate.state.table_record import CutOverRows
from migrate.state.units import Task
from migrate.verify import row_states, suspects
from migrate.verify.compare import EXTRA, KINDS
from migrate.verify.differences import examples
from migrate.verify.fingerprint_job import FingerprintJob
from migrate.verify.join import Join, differing, hidden_changes
from migrate.verify.options import VerifyOptions
from migrate.verify.passes import Findings, Passes, comparable
from migrate.verify.recheck_job import CONFIRMED
from migrate.verify.rollback.cut_over_rows import AT_CUT_OVER, compact_states, last_known, register_states, states_task
from migrate.verify.rollback.merge_job import FOUND, KEYS, MergeJob
from migrate.verify.row_states import LATER, SeenOn
from migrate.verify.table_check import TableCheck
from migrate.verify.table_join import TableJoin, open_table_join
from migrate.verify.task_kinds import WRITING_KINDS

JOB_MODULES = FingerprintJob.__module__, MergeJob.__module__
_SOURCE_SCAN, _TARGET_SCAN = f"{ROLLBACK_TASKS}-source", f"{ROLLBACK_TASKS}-target"
_STATE = ", ".join(f"{name} := e.{name}" for name, _ in row_states.STATE)


def unmerged_changes(passes: Passes, pairs: Sequence[TablePair]) -> dict[str, str]:
    """Return a reason for each table in which the target may have changes that the source lacks."""
    pairs = [pair for pair in pairs if not pair.plan.lookup]
    causes = {
        pair.name: "this --dir cannot tell what the application has written to the target"
        for pair in pairs
        if passes.journal.record(pair.name).cut_over_rows is None
    }
    rollback = RollbackPass(passes, [pair for pair in pairs if pair.name not in causes], VerifyOptions())
    for name, check in rollback.run().items():
        if newer := sum(check.counts[kind] for kind in KINDS) - check.counts[Count.SOURCE_ONLY]:
            causes[name] = f"the target has changes in {counted(newer)} that the source lacks"
        elif check.counts[Count.SOURCE_ONLY] and passes.journal.record(name).undid_rollback:
            causes[name] = "`undo` has taken some of the target's changes off the source again"
        elif not check.complete:
            causes[name] = "not every row could be compared, and the target may have changes that the source lacks"
    return causes


def differences_file(journal: Journal, target_table: str) -> Path:
    return journal.directory / ROLLBACK / "differences" / f"{file_name(target_table)}.parquet"


def merge_job(
    journal: Journal, pair: TablePair, task: Task, permit: Permit | None, *, overwrite: bool = False
) -> MergeJob:
    target = replace(pair.target, unknown_ttl=pair.plan.unknown_ttl)
    plan, retimed = _source_plan(journal, pair), pair.plan.counts_from_writes
    return MergeJob(plan, pair.source, target, task, states_task(pair.name), permit, overwrite, retimed)


def _source_plan(journal: Journal, pair: TablePair) -> TablePlan:
    """The plan that gives the source's rows in the form in which they were remembered."""
    snapshot = journal.record(pair.name).cut_over_rows is CutOverRows.SNAPSHOT
    return with_original_expiries(pair.plan) if snapshot else pair.plan


def _compares_hidden(pair: TablePair) -> bool:
    """Whether both sides can tell the expiries of keys and elements, which Keyspaces cannot."""
    return pair.source.recovers_ttl and pair.target.recovers_ttl


class RollbackPass:
    """Merges the target's changes into the source, or without a `gate` only finds them.

    Lookup tables are skipped, because the source's own indexes and views follow their base tables.
    """

    def __init__(
        self, passes: Passes, pairs: Sequence[TablePair], options: VerifyOptions, gate: Gate | None = None
    ) -> None:
        self._passes, self._journal, self._options, self._gate = passes, passes.journal, options, gate
        self._pairs = {pair.name: pair for pair in pairs if not pair.plan.lookup}
        self._checks = {name: TableCheck(pair.plan.target.full_name) for name, pair in self._pairs.items()}
        self.changes: dict[str, PlannedChanges] = {}  # for each table whose suspects have been looked for
        self.remembered: dict[str, Path] = {}  # the file of states that the pass has added for rejected rows, if any
        self.began_at = clock.now()
        self._why_not_deleting: dict[str, str] = {}

    def run(self) -> dict[str, TableCheck]:
        """Return the result for each plan's name. The results themselves name each table as the target does."""
        passes, gate = self._passes, self._gate
        self.scan()
        tasks = passes.queue(ROLLBACK_TASKS, {name: self.suspects(pair) for name, pair in self._pairs.items()}, KEYS)
        permits = gate.admit(self.changes) if gate else {}
        reading, writing = [], []
        for task in tasks:
            pair, permit = self._pairs[task.table], permits.get(task.table)
            job = merge_job(self._journal, pair, task, permit, overwrite=self._options.overwrite)
            if gate and permit:
                writing.append(gate.assignment(task.kind, pair, job))
            else:
                reading.append(JobAssignment(task, job))
        passes.add_errors(passes.transfer.engine.run("rollback", reading))
        passes.add_errors(passes.transfer.write("rollback", writing))
        for name, check in self._checks.items():
            if gate and name in gate.holds:
                check.held, check.notes = True, [gate.holds[name]]
            self._conclude(name, check)
            compact_states(self._journal, name)
        self.forget_scans()
        return self._checks

    def scan(self) -> None:
        self.forget_scans()
        jobs = {}
        for name, pair in self._pairs.items():
            source, target = comparable(pair)
            hidden = target.known_hidden_expiries if _compares_hidden(pair) else HiddenExpiries.NONE
            jobs[Task(_SOURCE_SCAN, name)] = FingerprintJob(_source_plan(self._journal, pair), source, hidden)
            jobs[Task(_TARGET_SCAN, name)] = FingerprintJob(pair.plan, target, hidden)
        self._passes.scan("rollback", jobs, self._options.sample)

    def forget_scans(self) -> None:
        for name in self._pairs:
            for kind in (_SOURCE_SCAN, _TARGET_SCAN):
                self._journal.clear(Task(kind, name))

    def suspects(self, pair: TablePair) -> Iterator[pa.Table]:
        """Yield the keys that have changed on either side, or whose write was interrupted, with their stored states."""
        journal, name, check = self._journal, pair.name, self._checks[pair.name]
        source, target = (journal.tally(Task(kind, name)) for kind in (_SOURCE_SCAN, _TARGET_SCAN))
        check.source_rows, check.target_rows = (
            target.counts[Count.READ],
            source.counts[Count.READ],
        )  # The target is the source of a rollback, so the result has the two sides the other way round.
        check.ranges, check.ranges_read = source.units + target.units, source.units_done + target.units_done
        check.read_units = target.counts[Count.READ_UNITS]
        if pair.target.ttl_enabled:
            check.untimed, check.untimed_columns = target.counts[Count.UNKNOWN_EXPIRY], sorted(pair.target.unreadable)
        whole = {SeenOn.SOURCE: source.complete, SeenOn.TARGET: target.complete}
        with open_table_join(self._passes.transfer.engine) as join:
            if journal.record(name).cut_over_rows is CutOverRows.LAST_WRITTEN:
                self._remember_rejected(name)
            self._register_views(join, name)
            changed = [
                differing(
                    side.value, last_known(side), hidden=False, extra=whole[side] and self._options.sample is None
                )
                for side in whole
            ]
            if _compares_hidden(pair):
                join.register("scanned", journal.paths(Task(_SOURCE_SCAN, name), FINGERPRINTS, fetch=False))
                changed.append(hidden_changes("scanned", SeenOn.TARGET.value, same_values=True))
            self.changes[name] = self._plan_changes(pair, join, all(whole.values()) and self._options.sample is None)
            attempted = f"SELECT static, key, false, source_key FROM later WHERE seen = '{SeenOn.ATTEMPT}'"
            union = " UNION ALL ".join([*changed, attempted])
            keys = f"SELECT static, key, min(source_key) AS source_key FROM ({union}) GROUP BY ALL"
            found = join.rows(f"""
                SELECT static, key, coalesce(any_value(s.source_key), min(e.source_key)) AS source_key,
                    list(struct_pack({_STATE})) FILTER (e.hash IS NOT NULL) AS earlier
                FROM ({keys}) s LEFT JOIN (FROM start UNION ALL BY NAME FROM later) e USING (static, key)
                GROUP BY static, key ORDER BY static DESC, key""")
            for table in found:
                yield next(suspects.unseen([table])).append_column("earlier", table["earlier"])

    def _remember_rejected(self, name: str) -> None:
        """Store the state of each rejected row that is unchanged on the source.

        Without a snapshot the rollback starts from the baseline, which lacks those rows. They would look newly added.
        """
        journal, task = self._journal, states_task(name)
        rejects = [path for kind in WRITING_KINDS for path in journal.paths(Task(kind, name), REJECTS)]
        if not rejects:
            return
        with open_table_join(self._passes.transfer.engine) as join:
            self._register_views(join, name)
            join.register("rejects", rejects, rows.SCHEMA, partitioned=False)
            found = join.rows(f"""
                SELECT static, key, source_key, '{SeenOn.SOURCE}' AS seen, {AT_CUT_OVER} AS seen_at, hash, row_expiry,
                    expiries, cell_hashes, cell_expiries, elements
                FROM {SeenOn.SOURCE} s ANTI JOIN later USING (static, key) WHERE EXISTS (
                    FROM rejects r WHERE r.static = s.static
                        AND r.key = coalesce(s.source_key, s.key) AND r.hash = s.hash
                )""")
            self.remembered[name] = journal.new_file(task, LATER)
            parquet.write(self.remembered[name], row_states.SCHEMA, found)

    def _register_views(self, join: TableJoin, name: str) -> None:
        journal = self._journal
        join.register(
            SeenOn.SOURCE.value,
            journal.paths(Task(_SOURCE_SCAN, name), FINGERPRINTS, fetch=False),
            wider=row_states.SCHEMA,
            where="hash <> 0",
        )
        join.register(SeenOn.TARGET.value, journal.paths(Task(_TARGET_SCAN, name), FINGERPRINTS, fetch=False))
        register_states(join, journal, name, fetch=False)

    def _plan_changes(self, pair: TablePair, join: Join, whole: bool) -> PlannedChanges:
        """Return what the pass would change on the source, judging by the target's changes since it was last seen."""
        options = self._options
        # A row that a follower has merged since the scan began may be newer than the scan.
        merged = f"(FROM later WHERE seen_at > {self.began_at})"
        before = f"(FROM {last_known(SeenOn.TARGET)} ANTI JOIN {merged} USING (static, key))"
        target_rows, inserts, overwrites, deletes = join.count_changes(SeenOn.TARGET.value, before)
        deleting = options.delete_extra and whole
        if self._gate and options.delete_extra:
            if deletes and not whole:
                self._why_not_deleting[pair.name] = (
                    "extra rows were kept, because deleting needs complete scans of both sides"
                )
            elif whole and options.limits_deletes and (why := self._gate.why_keep_extra(pair, deletes, target_rows)):
                self._why_not_deleting[pair.name], deleting = why, False
        return PlannedChanges(target_rows, inserts, overwrites, deletes if whole else 0, deleting, whole)

    def _conclude(self, name: str, check: TableCheck) -> None:
        journal, task = self._journal, Task(ROLLBACK_TASKS, name)
        findings, counts = Findings(journal.paths(task, CONFIRMED)), journal.tally(task).counts
        check.errors, check.counts, check.repaired = self._passes.errors[name], findings.counts(), counts
        check.counts.update({what: counts[what] for what in (Count.CONFLICTS, Count.SOURCE_ONLY, Count.REJECTED)})
        check.found = Counter({kind: counts[FOUND[kind]] for kind in KINDS}) if self._gate else None
        if check.counts[EXTRA] and not check.held and (why := self._why_not_deleting.get(name)):
            check.notes.append(why)
        if check.counts[Count.CONFLICTS]:
            check.notes.append(
                f"{counted(check.counts[Count.CONFLICTS])} changed on the original cluster since the cut-over, and "
                "kept as they are there. To replace them with the target's, run `verify --reverse --repair "
                "--delete-extra --overwrite --yes`, which saves them first. A row that the target never had stays "
                "even then: allow for it with --accept-conflicts"
            )
        check.complete = check.ranges_read == check.ranges and not check.errors and not self._options.partial
        check.examples = examples(findings)
        check.target_rows = (check.target_rows or 0) + counts[Count.INSERTED] - counts[Count.DELETED]
        path = differences_file(journal, check.name)
        if findings.confirmed:
            parquet.write(path, suspects.SCHEMA, findings.rows())
            check.file = path
        elif check.complete:
            path.unlink(missing_ok=True)
