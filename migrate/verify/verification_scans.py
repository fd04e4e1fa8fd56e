"""The first step of a verification: scanning both sides, and joining their fingerprints to find the suspects."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pyarrow as pa

from migrate.config.choices import Mode
from migrate.load.transfer import TablePair
from migrate.state.counts import Count, Counts
from migrate.state.fingerprints import FINGERPRINTS, HiddenExpiries
from migrate.state.table_record import OpenScans
from migrate.state.units import Tally, Task
from migrate.verify.baseline import Baseline
from migrate.verify.equal_sets import are_alike
from migrate.verify.fingerprint_job import UNTIMED, FingerprintJob
from migrate.verify.join import differing, ending_sooner, hidden_changes, strays, unproven
from migrate.verify.options import VerifyOptions
from migrate.verify.passes import Passes, comparable
from migrate.verify.row_states import SNAPSHOT
from migrate.verify.table_check import TableCheck
from migrate.verify.table_join import open_table_join
from migrate.verify.task_kinds import FILL, LAST_SCAN

SOURCE_SCAN, TARGET_SCAN = "verify-source", "verify-target"
_RESUMABLE_SECONDS = 6 * 3600  # scans that have been idle for longer say too little about today


@dataclass
class TableInProgress:
    """One table during a verification. `check` is its result, which each step adds to."""

    pair: TablePair
    check: TableCheck
    has_baseline: bool  # the journal knows what was last written, and so which hidden expiries the target was given
    compares_hidden: bool = False  # both scans have the same kinds of hidden expiry
    untraceable: bool = False  # the source cannot be asked reliably for a row that only the target has
    filled: Counts = field(default_factory=Counts)  # what a `Fill` has written before the target's last scan

    @property
    def name(self) -> str:
        return self.pair.name

    @property
    def frozen(self) -> bool:
        """Whether the table is in `freeze` mode, in which the application does not write to the target."""
        return self.pair.plan.mode is Mode.FREEZE


class VerificationScans:
    """Runs or resumes the scans of one verification.

    With `for_repair` or `snapshot`, the scan of the source is kept afterwards, under the task kind `LAST_SCAN`.
    """

    def __init__(self, passes: Passes, options: VerifyOptions, *, for_repair: bool, snapshot: bool) -> None:
        self._passes, self._journal, self._options = passes, passes.journal, options
        self._snapshot, self._for_repair = snapshot, for_repair
        self._keeps_source_scan = for_repair or snapshot

    def run(self, tables: Sequence[TableInProgress]) -> None:
        jobs = {}
        for table in tables:
            source, target = self._jobs(table)
            jobs[Task(SOURCE_SCAN, table.name)], jobs[Task(TARGET_SCAN, table.name)] = source, target
            table.compares_hidden = source.known_hidden_expiries == target.known_hidden_expiries
            self._resume_or_restart(table, source.known_hidden_expiries)
        self._passes.scan("verify", jobs, self._options.sample)

    def scan_target_again(self, tables: Sequence[TableInProgress]) -> None:
        jobs = {Task(TARGET_SCAN, table.name): self._jobs(table)[1] for table in tables}
        for table, task in zip(tables, jobs, strict=True):
            table.check.read_units += self._journal.tally(task).counts[Count.READ_UNITS]
            self._journal.clear(task)
        self._passes.scan("verify", jobs)

    def suspects(self, table: TableInProgress, *, unrecorded: bool = False) -> Iterator[pa.Table]:
        """Yield the keys whose fingerprints differ. After the last, complete scans are closed and cannot be resumed.

        With `unrecorded`, the source's rows that the baseline lacks are suspects too.
        """
        journal, source_task, target_task = self._journal, Task(SOURCE_SCAN, table.name), Task(TARGET_SCAN, table.name)
        source, target = journal.tally(source_task), journal.tally(target_task)
        _note_totals(table, source, target)
        hidden, rekeyed = table.compares_hidden, table.pair.plan.rekeyed
        sets = {
            "source": journal.paths(source_task, FINGERPRINTS, fetch=False),
            "target": journal.paths(target_task, FINGERPRINTS, fetch=False),
        }
        queries = [differing("source", "target", hidden=hidden, missing=target.complete, extra=source.complete)]
        # Expiries that the target cannot show are compared with those that were last written. A row that has no
        # such record is a suspect when a frozen table is cut over or repaired, since its expiry is unproven.
        strict = table.frozen and self._keeps_source_scan
        if by_baseline := not hidden and (table.has_baseline or strict):
            queries.append(hidden_changes("source", "baseline", same_values=not strict))
        if by_baseline and (untimed := journal.paths(target_task, UNTIMED, fetch=False)):
            sets["untimed"] = untimed
            queries.append(unproven("source", "untimed", "baseline"))
        if unrecorded:
            queries.append(strays("source", "baseline"))
        if has_left_values := table.has_baseline and table.pair.target.with_left_columns:
            queries.append(ending_sooner("source", "baseline"))
        if by_baseline or unrecorded or has_left_values:
            sets["baseline"] = self._last_written(table)
        if rekeyed or "untimed" in sets or not are_alike(*sets.values()):
            with open_table_join(self._passes.transfer.engine) as join:
                for name, paths in sets.items():
                    join.register(name, paths)
                yield from join.suspects(*queries, rekeyed="source" if rekeyed else None)
        if source.complete and target.complete:
            self._close(table.name)

    def _last_written(self, table: TableInProgress) -> list[Path]:
        if table.has_baseline:
            return Baseline(self._journal, table.name).paths(fetch=False)
        return self._journal.paths(Task(FILL, table.name), FINGERPRINTS, fetch=False) if table.filled else []

    def _jobs(self, table: TableInProgress) -> tuple[FingerprintJob, FingerprintJob]:
        """Return the jobs for the source and the target.

        The source's hidden expiries are expensive to read. Beyond those that the target can show too, they are read
        only for a baseline or a snapshot.
        """
        pair = table.pair
        source, target = comparable(pair)
        on_both = on_source = source.known_hidden_expiries & target.known_hidden_expiries
        if table.frozen and (self._keeps_source_scan or table.has_baseline):
            source, on_source = pair.source, pair.source.known_hidden_expiries
        elif self._snapshot:
            source = pair.source
        # With no record of what was written, even a row that never expires on the source may do so on the target.
        needs_proof = table.frozen and self._keeps_source_scan and not table.has_baseline
        may_hide = target.ttl_enabled and on_source != on_both
        snapshot = self._snapshot and not pair.plan.lookup
        # The scan of the target cannot count the rows that a repair has yet to write.
        hidden_by = target if self._for_repair and not target.recovers_ttl else None
        return (
            FingerprintJob(pair.plan, source, on_source, snapshot=snapshot, hidden_by=hidden_by),
            FingerprintJob(pair.plan, target, on_both, lists_untimed=needs_proof and may_hide),
        )

    def _resume_or_restart(self, table: TableInProgress, hidden: HiddenExpiries) -> None:
        """Keep the scans of an interrupted verification if they are recent, and were made in the same way."""
        check = table.check
        wanted = OpenScans(check.began_at, table.pair.identity, self._options.sample, hidden.value)
        earlier = self._journal.record(table.name).open_scans
        resumable = earlier and not self._options.restart and self._are_recent(table.name)
        if earlier and resumable and replace(earlier, began_at=wanted.began_at) == wanted:
            check.resumed_from = check.began_at = earlier.began_at
            return
        with self._journal.transaction():
            self._forget(table.name)
            self._journal.clear(Task(FILL, table.name))
            with self._journal.editing(table.name) as record:
                record.open_scans = wanted

    def _are_recent(self, name: str) -> bool:
        tasks = Task(SOURCE_SCAN, name), Task(TARGET_SCAN, name)
        paths = [path for task in tasks for path in self._journal.paths(task, FINGERPRINTS, fetch=False)]
        if not paths or not all(map(Path.exists, paths)):
            return False
        return time.time() - max(path.stat().st_mtime for path in paths) < _RESUMABLE_SECONDS

    def _close(self, name: str) -> None:
        kept = Task(LAST_SCAN, name)
        with self._journal.transaction():
            self._journal.clear(kept)
            if self._keeps_source_scan:
                for kind in (FINGERPRINTS, SNAPSHOT):
                    self._journal.move_files(Task(SOURCE_SCAN, name), kind, kept)
        self._forget(name)

    def _forget(self, name: str) -> None:
        with self._journal.editing(name) as record:
            record.open_scans = None
        for kind in (SOURCE_SCAN, TARGET_SCAN):
            self._journal.clear(Task(kind, name))


def _note_totals(table: TableInProgress, source: Tally, target: Tally) -> None:
    check = table.check
    check.source_rows = source.counts[Count.READ]
    check.target_rows = max(target.counts[Count.READ] - table.filled[Count.INSERTED], 0)  # as before any repair
    check.ranges, check.ranges_read = source.units + target.units, source.units_done + target.units_done
    check.read_units += source.counts[Count.READ_UNITS] + target.counts[Count.READ_UNITS]
    if source.counts[Count.KEY_CHANGED] and (source.counts[Count.TRANSFORM_FAILED] or not table.frozen):
        table.untraceable = True
    if unknown := max(source.counts[Count.UNTIMED], *(each.counts[Count.UNKNOWN_EXPIRY] for each in (source, target))):
        sides = comparable(table.pair)
        check.untimed, check.untimed_columns = unknown, sorted(sides[0].unreadable | sides[1].unreadable)
