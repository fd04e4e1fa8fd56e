"""The first part of the repair of a table that lacks many of its rows: writing those from a scan of the source.

A repair by key reads each row four times on the target. This reads none, and the target is scanned again afterwards,
so that whatever still differs is confirmed and repaired by key as usual. It relies on nobody else writing to the
target, so it is only for a frozen table whose overwritten rows the gate does not want saved.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from migrate import clock
from migrate.engines.api import JobAssignment
from migrate.load.gate import Gate, PlannedChanges
from migrate.load.transfer import TablePair
from migrate.load.write.guarded_writer import Permit
from migrate.state import fingerprints, parquet
from migrate.state.counts import Count
from migrate.state.fingerprints import FINGERPRINTS
from migrate.state.key_hashes import hashes_of
from migrate.state.key_numbers import Entries, KeyNumbers
from migrate.state.units import Task
from migrate.verify.baseline import Baseline
from migrate.verify.fill_job import FillJob
from migrate.verify.passes import Passes
from migrate.verify.table_join import open_table_join
from migrate.verify.task_kinds import FILL
from migrate.verify.verification_scans import SOURCE_SCAN, TARGET_SCAN, TableInProgress

# With fewer missing rows than either of these, reads by key cost less than two more scans.
_FEWEST_ROWS, _LEAST_SHARE = 1_000, 0.25


class Fill:
    """Works from complete scans of both sides. `deleting` says whether the repair means to delete extra rows."""

    def __init__(self, passes: Passes, gate: Gate, *, deleting: bool) -> None:
        self._passes, self._journal, self._gate, self._deleting = passes, passes.journal, gate, deleting

    def run(self, tables: Sequence[TableInProgress]) -> list[TableInProgress]:
        """Return the tables that were written to, whose scans of the target are then out of date."""
        journal, began = self._journal, clock.now()
        if not (planned := {each.name: self._plan(each) for each in tables if self._lacks_many_rows(each)}):
            return []
        permits = self._gate.admit(planned)
        for name in planned:
            self._gate.holds.pop(name, None)  # The repair asks again, with the differences that it has confirmed.
        filled = [each for each in tables if each.name in permits and not permits[each.name].saves_overwritten]
        was_doubtful = {}
        for table in filled:
            with journal.editing(table.name) as record:  # until the baseline has what is about to be written
                was_doubtful[table.name], record.doubtful = record.doubtful, True
        work = [self._assignment(each.pair, permits[each.name]) for each in filled]
        self._passes.add_errors(self._passes.transfer.write("repair", work))
        for table in filled:
            task = Task(FILL, table.name)
            table.filled = journal.tally(task).counts
            del table.filled[Count.READ]
            if table.has_baseline and not self._passes.errors[table.name]:
                written = journal.paths(task, FINGERPRINTS, fetch=False)
                baseline = Baseline(journal, table.name)
                files = baseline.updated(self._passes.transfer.engine, baseline.paths(fetch=False), newer=written)
                baseline.replace({FINGERPRINTS: files})
                journal.clear(task)
                with journal.editing(table.name) as record:
                    record.doubtful = was_doubtful[table.name] or record.cut_off_at >= began
        return filled

    def _lacks_many_rows(self, table: TableInProgress) -> bool:
        if not table.frozen or table.pair.plan.target.has_counters or self._passes.errors[table.name]:
            return False
        source, target = (self._journal.tally(Task(kind, table.name)) for kind in (SOURCE_SCAN, TARGET_SCAN))
        rows = source.counts[Count.READ] - source.counts[Count.TRANSFORM_FAILED]
        lacks = rows - target.counts[Count.READ]
        return source.complete and target.complete and lacks >= max(_FEWEST_ROWS, _LEAST_SHARE * rows)

    def _plan(self, table: TableInProgress) -> PlannedChanges:
        """Return what the whole repair would change, so that a table which the gate holds back gets no write at all."""
        with open_table_join(self._passes.transfer.engine) as join:
            for name, kind in (("source", SOURCE_SCAN), ("target", TARGET_SCAN)):
                join.register(name, self._journal.paths(Task(kind, table.name), FINGERPRINTS, fetch=False))
            return PlannedChanges(*join.count_changes("source", "target"), deleting=self._deleting)

    def _assignment(self, pair: TablePair, permit: Permit) -> tuple[TablePair, JobAssignment]:
        journal, task = self._journal, Task(FILL, pair.name)

        def keys_on_target() -> Entries:
            paths = journal.paths(Task(TARGET_SCAN, pair.name), FINGERPRINTS)
            for rows in parquet.read(paths, fingerprints.SCHEMA, ["key"]):
                yield hashes_of(rows["key"]), np.zeros(len(rows), np.int64)

        journal.clear(task)
        journal.add_units(task, [unit.work for unit, _ in journal.units(Task(SOURCE_SCAN, pair.name))])
        _, assignment = self._gate.assignment(FILL, pair, FillJob(pair.plan, pair.source, pair.target, task, permit))
        return pair, replace(assignment, base_task=None, index=KeyNumbers(journal.folder, keys_on_target))
