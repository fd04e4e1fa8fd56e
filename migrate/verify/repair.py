"""The repair that can follow a verification: asking the gate, writing the differences, and recording the result."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from migrate import clock
from migrate.load.gate import Gate, PlannedChanges
from migrate.load.write.guarded_writer import Permit
from migrate.state import parquet
from migrate.state.counts import Count
from migrate.state.fingerprints import FINGERPRINTS
from migrate.state.units import COPY, Task
from migrate.verify import suspects
from migrate.verify.baseline import Baseline
from migrate.verify.compare import DIFFERENT, EXTRA, MISSING
from migrate.verify.fill import Fill
from migrate.verify.options import VerifyOptions
from migrate.verify.passes import Findings, Passes, comparable, steady_seconds
from migrate.verify.task_kinds import FILL, LAST_SCAN, REPAIR
from migrate.verify.verification_scans import TableInProgress


class Repair:
    """Repairs the differences that a verification has found, in the tables that the gate admits."""

    def __init__(self, passes: Passes, options: VerifyOptions, gate: Gate) -> None:
        self._passes, self._journal, self._options, self._gate = passes, passes.journal, options, gate

    def fill(self, tables: Sequence[TableInProgress]) -> list[TableInProgress]:
        """Write the missing rows of the tables that lack many, before any is read by key. Returns those tables."""
        if self._options.partial:
            return []
        return Fill(self._passes, self._gate, deleting=self._options.delete_extra).run(tables)

    def run(self, tables: Sequence[TableInProgress], findings: Mapping[str, Findings]) -> dict[str, Findings]:
        """Return each table's differences as they are afterwards, for which the repaired keys are read again."""
        permits = self._gate.admit({each.name: self._plan(each, findings[each.name]) for each in tables})
        for table in tables:
            if table.name not in permits:
                table.check.held, table.check.notes = True, [self._gate.holds[table.name]]
        admitted = {table.name: table for table in tables if table.name in permits}
        # Under a freeze nobody else writes to the target, so a row that keeps changing on the source is repaired too.
        key_files = {
            name: findings[name].confirmed + (findings[name].changing if table.frozen else [])
            for name, table in admitted.items()
        }
        differing = [table for name, table in admitted.items() if key_files[name]]
        self._wait_for_dual_writes(differing)
        for table in differing:
            if table.frozen:
                self._mark_dirty(table.name, key_files[table.name], permits[table.name])

        keys = {name: parquet.read(paths, suspects.SCHEMA) for name, paths in key_files.items()}
        for task in self._passes.repair(REPAIR, keys, self._gate, permits):
            admitted[task.table].check.repaired.update(self._journal.tally(task).counts)
        for name, table in admitted.items():
            self._record(table, key_files[name])
        again = {name: suspects.unseen(findings[name].rows(), rewrite=False) for name in admitted}
        return {**findings, **self._passes.settle(again, comparable)}

    def _plan(self, table: TableInProgress, findings: Findings) -> PlannedChanges:
        """Return what the repair would change, and note in the table's result whether its extra rows are kept."""
        check = table.check
        found = check.found = findings.counts()
        found[MISSING] += table.filled[Count.INSERTED]
        check.repaired.update(table.filled)
        whole, deleting = self._read_every_row(table), self._options.delete_extra
        if deleting and found[EXTRA] and (why := self._why_keep_extra(table, found[EXTRA])):
            check.notes.append(why)
            deleting = False
        check.kept_extra = bool(found[EXTRA]) and not deleting
        return PlannedChanges(
            rows=max(check.target_rows or 0, 0 if whole else 1),  # a partial scan cannot show that a table is empty
            inserts=found[MISSING],
            overwrites=found[DIFFERENT] + found[Count.CHANGING],
            deletes=found[EXTRA],
            deleting=deleting,
            whole=whole,
        )

    def _read_every_row(self, table: TableInProgress) -> bool:
        check = table.check
        return not self._options.partial and check.ranges_read == check.ranges and not self._passes.errors[table.name]

    def _why_keep_extra(self, table: TableInProgress, extra: int) -> str | None:
        if not self._read_every_row(table):
            return "extra rows were kept, because deleting needs complete scans of both sides"
        if table.untraceable:
            return (
                "extra rows were kept, because a transform changes keys and cannot be reversed, so the source cannot "
                "be asked for them again. Delete them under a freeze, once it fails on no row"
            )
        return self._gate.why_keep_extra(table.pair, extra, table.check.target_rows or 0)

    def _wait_for_dual_writes(self, tables: Sequence[TableInProgress]) -> None:
        """Under dual writes, a row is repaired only after twice the settle time. The recheck has waited for half."""
        if plans := [table.pair.plan for table in tables if not table.frozen]:
            pause = max(2 * plan.settle_seconds - steady_seconds(plan) for plan in plans)
            self._passes.transfer.engine.wait("making sure that the differences stand still", clock.now() + pause)

    def _mark_dirty(self, name: str, key_files: list[Path], permit: Permit) -> None:
        """Tell `sync` which keys are about to be written.

        Extra rows that stay are left out, or it would delete them.
        """
        keys = parquet.read(key_files, suspects.SCHEMA)
        if not permit.may_delete:
            keys = (each.filter([kind != EXTRA for kind in each["kind"].to_pylist()]) for each in keys)
        Baseline(self._journal, name).mark_dirty(keys)

    def _record(self, table: TableInProgress, key_files: list[Path]) -> None:
        """Bring the journal up to date with what the repair has written."""
        journal, name = self._journal, table.name
        written = journal.paths(Task(REPAIR, name), FINGERPRINTS, fetch=False)
        record = journal.record(name)
        copied = record.copied and record.identity is not None and not table.pair.identity.changes(record.identity)
        if not copied and self._read_every_row(table) and not table.check.kept_extra:
            self._adopt(table, key_files, written)
        elif table.has_baseline and written:
            Baseline(journal, name).update_dirty_keys(self._passes.transfer.engine, written)
        for kind in (LAST_SCAN, FILL):
            journal.clear(Task(kind, name))

    def _adopt(self, table: TableInProgress, key_files: list[Path], written: list[Path]) -> None:
        """Record a table as copied, whatever the journal said before, because the repair has covered all of it."""
        journal, name, baseline = self._journal, table.name, Baseline(self._journal, table.name)
        scan = journal.paths(Task(LAST_SCAN, name), FINGERPRINTS, fetch=False) if table.frozen else []
        with journal.editing(name) as record:
            record.doubtful = True  # the source may have changed since its scan
        journal.clear(Task(COPY, name))
        filled = journal.paths(Task(FILL, name), FINGERPRINTS, fetch=False)  # from a later scan
        files = baseline.updated(self._passes.transfer.engine, scan, key_files, written if scan else [], filled)
        baseline.replace({FINGERPRINTS: files})
        self._gate.adopt(table.pair)
