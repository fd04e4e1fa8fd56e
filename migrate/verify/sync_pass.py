"""One pass of `sync` in `freeze` mode: scan the source, and repair the keys that differ from the baseline.

The baseline cannot be trusted after a run has died while writing, another directory has written to the table, or its
columns have changed. The journal then calls the table doubtful, and the pass compares with a scan of the target as
well. Rows that only the target has are taken to be the toolkit's own and are deleted, unless there are too many.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from migrate import clock
from migrate.load.gate import Gate, PlannedChanges
from migrate.load.transfer import TablePair
from migrate.state import parquet
from migrate.state.counts import Count, Counts
from migrate.state.fingerprints import FINGERPRINTS, HiddenExpiries
from migrate.state.units import OutputFile, Task
from migrate.verify import suspects
from migrate.verify.baseline import DIRTY, Baseline
from migrate.verify.equal_sets import are_alike
from migrate.verify.fingerprint_job import FingerprintJob
from migrate.verify.join import Join, differing, ending_sooner, hidden_changes, listed, strays
from migrate.verify.passes import Passes
from migrate.verify.table_join import open_table_join
from migrate.verify.task_kinds import SYNC

_SOURCE_SCAN, _TARGET_SCAN = "sync-source", "sync-target"


class SyncPass:
    """One pass over several tables. Afterwards, `notes` has what to tell the user about each."""

    def __init__(self, passes: Passes, gate: Gate, pairs: Sequence[TablePair]) -> None:
        self.notes: dict[str, list[str]] = defaultdict(list)
        self._kept: Counter[str] = Counter()
        self._passes, self._gate, self._pairs = passes, gate, pairs
        self._journal, self._engine = passes.journal, passes.transfer.engine
        self._doubtful = {pair.name for pair in pairs if self._journal.record(pair.name).doubtful}
        self._began = clock.now()

    def run(self) -> dict[str, Counts]:
        """Make the pass, and return the counts of each table."""
        journal = self._journal
        self._scan()
        found = {pair.name: self._compare(pair) for pair in self._pairs}
        permits = self._gate.admit({name: changes for name, (_, changes) in found.items()})
        counts, dirty = {}, {}
        for name, (files, _) in found.items():
            scanned, baseline = journal.tally(Task(_SOURCE_SCAN, name)).counts, Baseline(journal, name)
            counts[name] = Counts(
                {Count.READ: scanned[Count.READ], Count.TARGET_SCAN_BYTES: scanned[Count.TARGET_SCAN_BYTES]}
            )
            if name in permits:
                if files or baseline.has_dirty_keys():
                    baseline.replace({DIRTY: files})
                    dirty[name] = parquet.read(baseline.paths(DIRTY), suspects.SCHEMA)
                counts[name][Count.LEFT] = self._kept[name]
            else:
                baseline.discard(DIRTY)
                self.notes[name] = [self._gate.holds[name]]
                counts[name][Count.LEFT] = sum(file.rows for file in files)
        self._forget([SYNC], permits.keys() - dirty.keys())
        for task in self._passes.repair(SYNC, dirty, self._gate, permits):
            repaired = journal.tally(task).counts
            counts[task.table].update({what: count for what, count in repaired.items() if what != Count.READ})
        for name in permits:
            if not self._passes.errors[name]:
                self._update_baseline(name)
        self._forget_scans()
        return counts

    def _scan(self) -> None:
        """Scan from the start, never resuming, because a pass is only as current as the start of its scan."""
        self._forget_scans()
        jobs = {}
        for pair in self._pairs:
            metered = pair.target.cluster_info.capabilities.limited
            jobs[Task(_SOURCE_SCAN, pair.name)] = FingerprintJob(
                pair.plan, pair.source, pair.source.known_hidden_expiries, metered=metered
            )
            if pair.name in self._doubtful:
                jobs[Task(_TARGET_SCAN, pair.name)] = FingerprintJob(
                    pair.plan, pair.target.without_ttl_recovery(), HiddenExpiries.NONE
                )
        self._passes.scan("sync", jobs)

    def _forget_scans(self) -> None:
        with self._journal.transaction():  # one wait for the disk; a scan that has lost its files is never read again
            self._forget([_SOURCE_SCAN, _TARGET_SCAN], {pair.name for pair in self._pairs})

    def _forget(self, kinds: Collection[str], names: Collection[str]) -> None:
        for task in self._journal.tasks():
            if task.kind in kinds and task.table in names:
                self._journal.clear(task)

    def _compare(self, pair: TablePair) -> tuple[list[OutputFile], PlannedChanges]:
        """Write a table's suspects to files. Returns those files, and what a repair of them would change."""
        journal, name, rekeyed = self._journal, pair.name, "source" if pair.plan.rekeyed else None
        tally, baseline = journal.tally(Task(_SOURCE_SCAN, name)), Baseline(journal, name)
        scanned, keeping = tally.complete, False
        source = journal.paths(Task(_SOURCE_SCAN, name), FINGERPRINTS, fetch=False)
        written = baseline.paths(fetch=False)
        needs_join = not scanned or rekeyed or name in self._doubtful or baseline.has_dirty_keys()
        if not needs_join and are_alike(source, written):
            return [], PlannedChanges(deleting=True, whole=True)
        with open_table_join(self._engine) as join:
            join.register("source", source)
            join.register("baseline", written)
            join.register("dirty", baseline.paths(DIRTY), suspects.SCHEMA)
            if name in self._doubtful:
                join.register("target", journal.paths(Task(_TARGET_SCAN, name), FINGERPRINTS, fetch=False))
                whole = journal.tally(Task(_TARGET_SCAN, name)).complete
                # A row that only the target has may be the copy of one that a transform now fails on.
                sure = scanned and not (tally.counts[Count.KEY_CHANGED] and tally.counts[Count.TRANSFORM_FAILED])
                keeping = sure and self._keeps_unknown_rows(pair, join)
                queries = [differing("source", "target", hidden=False, missing=whole, extra=sure and not keeping)]
                queries += [differing("source", "baseline", hidden=False, missing=False)] if keeping else []
            else:
                queries = [differing("source", "baseline", hidden=False, extra=scanned)]
            queries += [hidden_changes("source", "baseline"), listed("dirty")]
            queries += [ending_sooner("source", "baseline")] if pair.target.with_left_columns else []
            files = baseline.write(DIRTY, join.suspects(*queries, rekeyed=rekeyed))
            if not any(file.rows for file in files):
                return files, PlannedChanges(deleting=True, whole=scanned)
            rows, inserts, overwrites, deletes = join.count_changes(
                "source", "target" if name in self._doubtful else "baseline"
            )
            deletes -= self._kept[name]
            if not scanned:  # nothing follows from absence in an unread range, but dirty keys are read one by one
                deletes = min(deletes, sum(file.rows for file in files))
            return files, PlannedChanges(
                rows, inserts, overwrites, deletes, deleting=True, whole=scanned and not keeping
            )

    def _keeps_unknown_rows(self, pair: TablePair, join: Join) -> bool:
        """Whether the gate wants the rows kept that the target has, but neither the source nor the baseline."""
        extra = sum(map(len, join.suspects(strays("target", "source", "baseline", "dirty"))))
        rows = self._journal.tally(Task(_TARGET_SCAN, pair.name)).counts[Count.READ]
        if extra and (why := self._gate.why_keep_extra(pair, extra, rows)):
            self.notes[pair.name].append(why)
            self._kept[pair.name] = extra
        return pair.name in self._kept

    def _update_baseline(self, name: str) -> None:
        """Record what the pass has written.

        A key that was not repaired keeps its old entry. Otherwise its expiry could drift a little at each pass without
        ever exceeding the tolerance.
        """
        journal, baseline = self._journal, Baseline(self._journal, name)
        if name not in self._doubtful and not baseline.has_dirty_keys():
            return
        scan, repaired = (journal.paths(Task(kind, name), FINGERPRINTS, fetch=False) for kind in (_SOURCE_SCAN, SYNC))
        start = scan if name in self._doubtful else baseline.paths(fetch=False)
        files = baseline.updated(self._engine, start, baseline.paths(DIRTY), repaired)
        with open_table_join(self._engine) as join:
            join.register("source", scan)
            join.register("repaired", repaired)
            # A hidden expiry that changed after the scan is in the new baseline, but may not have been written.
            late = baseline.write(DIRTY, join.suspects(hidden_changes("repaired", "source")))
        baseline.replace({FINGERPRINTS: files, DIRTY: late})
        with journal.editing(name) as record:
            # A write of this pass may have an unknown outcome, as happens when a worker is lost.
            record.doubtful = record.cut_off_at >= self._began or name in self._kept
