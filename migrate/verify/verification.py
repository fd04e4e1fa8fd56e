"""One verification: scan both sides, read each suspect again, repair the target if asked, and sum up each table."""

from collections.abc import Sequence

from migrate.config.choices import Mode
from migrate.load.gate import Gate
from migrate.load.transfer import TablePair
from migrate.state import parquet
from migrate.state.counts import Count
from migrate.state.life_cycle import State
from migrate.verify import suspects
from migrate.verify.differences import count_rejected, differences_file, examples, last_differences
from migrate.verify.options import VerifyOptions
from migrate.verify.passes import Findings, Passes, comparable
from migrate.verify.repair import Repair
from migrate.verify.table_check import TableCheck
from migrate.verify.verification_scans import TableInProgress, VerificationScans


class Verification:
    """Compares some tables, and with a `gate` repairs them.

    With `snapshot`, the scan of the source also keeps the rows' states, from which a later rollback starts.
    """

    def __init__(
        self,
        passes: Passes,
        pairs: Sequence[TablePair],
        options: VerifyOptions,
        gate: Gate | None = None,
        *,
        snapshot: bool = False,
    ) -> None:
        self._passes, self._journal, self._options = passes, passes.journal, options
        self._tables = [TableInProgress(pair, TableCheck(pair.name), self._has_baseline(pair)) for pair in pairs]
        self._scans = VerificationScans(passes, options, for_repair=gate is not None, snapshot=snapshot)
        self._repair = Repair(passes, options, gate) if gate else None

    def run(self) -> list[TableCheck]:
        if self._options.only_differences:
            keys = {table.name: last_differences(self._journal, table.name) for table in self._tables}
        else:
            self._scans.run(self._tables)
            if self._repair and (filled := self._repair.fill(self._tables)):
                self._scans.scan_target_again(filled)
            keys = {table.name: self._scans.suspects(table) for table in self._tables}
        findings = self._passes.settle({name: suspects.unseen(each) for name, each in keys.items()}, comparable)
        if self._repair:
            findings = self._repair.run(self._tables, findings)
        for table in self._tables:
            self._conclude(table.check, findings[table.name])
        self._passes.discard_rechecks()
        return [table.check for table in self._tables]

    def _has_baseline(self, pair: TablePair) -> bool:
        record = self._journal.record(pair.name)
        same = record.identity is not None and not pair.identity.changes(record.identity)
        return same and pair.plan.mode is Mode.FREEZE and record.state in (State.COPIED, State.IN_STEP)

    def _conclude(self, check: TableCheck, findings: Findings) -> None:
        """Fill in a table's result, and store its differences for the user and for a later check of only those keys."""
        check.errors = self._passes.errors[check.name]
        check.counts = findings.counts()
        read = check.ranges_read == check.ranges and not check.errors
        check.complete = read and not check.counts[Count.CHANGING] and not self._options.partial
        check.counts[Count.REJECTED] = count_rejected(self._journal, check.name, findings)
        check.examples = examples(findings)
        if check.target_rows is not None:
            check.target_rows += check.repaired[Count.INSERTED] - check.repaired[Count.DELETED]
        path = differences_file(self._journal, check.name, sampled=self._options.sample is not None)
        if self._options.only_differences and not read:
            return  # the old list has keys that could not be read
        if findings.confirmed or findings.changing:
            parquet.write(path, suspects.SCHEMA, findings.rows())
            check.file = path
        elif read:
            path.unlink(missing_ok=True)
