"""Removing the offloaded objects that no row of the target points to any more.

Objects are named by their content, so rows share them, and the loss of one row says nothing about its object. The
target's pointers are therefore scanned, and an object goes only if a complete scan has found none to it. Nothing is
remembered between runs, so whatever a killed run left behind is found by the next.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncGenerator, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import pyarrow as pa

from migrate import clock
from migrate.cluster.ring import TokenRange
from migrate.config.choices import Mode
from migrate.cql.batch import Batch
from migrate.engines.api import JobAssignment, Worker
from migrate.errors import IncompleteError
from migrate.load import survey
from migrate.load.buckets import UNKNOWN_TABLE, Buckets
from migrate.load.read.reader import TableReader
from migrate.load.read.scanner import Scanner
from migrate.load.side import TableSide
from migrate.load.stored_objects import StoredObject, StoredObjects
from migrate.load.transfer import TablePair, Transfer
from migrate.plan.folder import S3Folder
from migrate.plan.table_plan import TablePlan
from migrate.plurals import counted
from migrate.state import parquet
from migrate.state.counts import Count
from migrate.state.journal import Journal
from migrate.state.units import Receipt, Task, WorkUnit

_POINTERS = "pointers"  # the kind of the scan's task, and of its files
_SCHEMA = parquet.versioned(_POINTERS, 1, [("pointer", pa.binary())])
_DROPPED = "dropped_table_ids"
_OBJECTS_AT_ONCE = 500_000  # bounds the memory, however many a folder holds
_SAMPLED_OBJECTS = 32


@dataclass(frozen=True)
class PointingTable:
    """A table of the target whose rows can point into some folders."""

    name: str  # as the journal knows it
    side: TableSide
    table_id: str
    folders: frozenset[S3Folder]


@dataclass
class Removal:
    """What became of the objects in one folder that no row points to."""

    folder: S3Folder
    removed: int = 0
    kept: int = 0  # because a table that was not scanned may point to them
    other_tables: set[str] = field(default_factory=set)  # the ids of such tables, where the objects name them

    @property
    def why_kept(self) -> str:
        unused = (
            f"No row points to {counted(self.kept, 'object')} in {self.folder}, but none of those was removed, because"
        )
        if self.other_tables:
            return (
                f"{unused} other tables have stored objects there (ids {', '.join(sorted(self.other_tables))}). If "
                "those tables no longer exist, run `prune --yes`. Give each target an offload prefix of its own."
            )
        return f"{unused} the writer is unknown. If no other target shares that folder, run `prune`."


def remove_unused_objects(transfer: Transfer, pairs: Sequence[TablePair], *, cut_over: bool) -> list[Removal]:
    """Remove unused objects from the folders of these tables.

    `cut_over` says whether the application may have moved to any of them. Tables without `offload` cost nothing. If a
    scan is incomplete, this removes nothing and raises an IncompleteError.
    """
    # A lookup table shares its base table's folders, which cannot be cleaned unless the base table is scanned too.
    wanted = {folder for pair in pairs for folder in pair.plan.folders}
    names = {pair.name for pair in transfer.pairs}
    for plan in (pair.plan for pair in transfer.pairs if pair.plan.base_table and pair.plan.base_table not in names):
        wanted -= plan.inherited_folders
    sharing = [
        (pair, buckets) for pair in transfer.pairs if pair.plan.folders & wanted and (buckets := pair.target.buckets)
    ]
    if not sharing:
        return []
    tables = [
        PointingTable(pair.name, side, buckets.table_id, pair.plan.folders & wanted)
        for pair, buckets in sharing
        for side in [pair.target.with_left_columns or pair.target]  # A dropped column keeps its objects.
    ]
    live = cut_over or any(pair.plan.mode is not Mode.FREEZE for pair, _ in sharing)
    removals = ObjectRemover(transfer, tables, sharing[0][1], live=live).run()
    for removal in removals:
        if removal.removed:
            transfer.notify(f"Removed {counted(removal.removed, 'unused object')} from {removal.folder}")
        if removal.kept:
            transfer.notify(removal.why_kept)
    return removals


def remember_dropped(journal: Journal, table_ids: Iterable[str]) -> None:
    """Call this before dropping tables of the target, so that their objects are not taken for another target's."""
    journal.set_facts(**{_DROPPED: sorted({*journal.facts().get(_DROPPED, ()), *table_ids})})


@dataclass(frozen=True)
class ObjectRemover:
    """Scans tables for their pointers, and removes the other objects from their folders.

    `tables` must be all the tables of this target that can point into those folders. `live` says that the application
    may be writing to them: it stores an object and then, within `settle_seconds`, the row. With `alone`, the user has
    said that no other target uses the folders, whatever the objects' metadata says.
    """

    transfer: Transfer
    tables: Sequence[PointingTable]
    buckets: Buckets
    live: bool
    alone: bool = False

    def run(self) -> list[Removal]:
        by_folder = defaultdict(list)
        for pointing in self.tables:
            for folder in pointing.folders:
                by_folder[folder].append(pointing)
        stores = {folder: StoredObjects(self.buckets, folder) for folder in sorted(by_folder)}
        filled = [folder for folder, store in stores.items() if next(store.keys(), None)]
        try:
            self._scan([pointing for pointing in self.tables if pointing.folders.intersection(filled)])
            return [self._clean(stores[folder], by_folder[folder]) for folder in filled]
        finally:
            for pointing in self.tables:
                self.transfer.journal.clear(Task(_POINTERS, pointing.name))

    def _clean(self, store: StoredObjects, tables: list[PointingTable]) -> Removal:
        removal, listing = Removal(store.folder), store.keys()
        ours = {pointing.table_id for pointing in tables} | {*self.transfer.journal.facts().get(_DROPPED, ())}
        while keys := list(islice(listing, _OBJECTS_AT_ONCE)):
            if not (unused := store.describe(self._unused(store.folder, keys, tables))):
                continue
            if not self.alone:
                seen = unused + (store.describe(keys[:_SAMPLED_OBJECTS]) if self.live else [])
                removal.other_tables |= {table for each in seen for table in each.tables} - ours - {UNKNOWN_TABLE}
            # Where the application writes, and no other target shows, the objects of an unknown writer are its own.
            known = ours | {UNKNOWN_TABLE} if self.live and not removal.other_tables else ours
            removable = [each for each in unused if self.alone or each.tables <= known]
            removal.kept += len(unused) - len(removable)
            if removable and self.live:
                removable = self._still_unused(store, removable, tables)
            self.transfer.journal.check_writable()
            removal.removed += store.delete(removable)
            if not self.alone:
                store.disown([each for each in unused if each.tables & ours and each.tables - known], ours)
        return removal

    def _still_unused(
        self, store: StoredObjects, objects: list[StoredObject], tables: list[PointingTable]
    ) -> list[StoredObject]:
        """Mark the objects, wait, scan again, and return those that are still unused.

        The application may be about to point a row to one of them. If it stored the object before the mark, the second
        scan finds that row. If it stores it after the mark, S3 refuses to delete it.
        """
        marked = {each.key: each for each in store.mark(objects)}
        self.transfer.engine.wait(
            "letting the application's writes settle", clock.now() + self.transfer.playbook.settle_seconds
        )
        self._scan(tables)
        return [marked[key] for key in self._unused(store.folder, list(marked), tables)]

    def _scan(self, tables: Sequence[PointingTable]) -> None:
        """Collect the tables' pointers. An interrupted scan is never resumed, because rows may have changed since."""
        if not tables:
            return
        journal, tasks = self.transfer.journal, [Task(_POINTERS, pointing.name) for pointing in tables]
        cuts = survey.ranges(tables[0].side.cluster_info, [pointing.side.table for pointing in tables])
        for task, ranges in zip(tasks, cuts, strict=True):
            journal.clear(task)
            journal.add_units(task, ranges)
        assignments = [
            JobAssignment(task, PointerJob(replace(pointing.side.without_ttl_recovery(), buckets=None)))
            for task, pointing in zip(tasks, tables, strict=True)
        ]
        outcome = self.transfer.engine.run("finding unused objects", assignments)
        for task in tasks:
            if (errors := outcome.errors.get(task)) or not journal.tally(task).complete:
                cause = errors[0] if errors else "Run the same command again."
                raise IncompleteError(f"Unused objects stay in S3, because {task.table} was not read in full. {cause}")

    def _unused(self, folder: S3Folder, keys: Collection[str], tables: Sequence[PointingTable]) -> list[str]:
        """Return those of the keys to which the last scan found no pointer."""
        import pyarrow.compute as pc  # only here, since few copies need it and it is slow to import

        by_pointer = {folder.pointer(key): key for key in keys}
        listed = pa.array(list(by_pointer), pa.binary())
        paths = [
            path
            for pointing in tables
            for path in self.transfer.journal.paths(Task(_POINTERS, pointing.name), _POINTERS)
        ]
        for table in parquet.read(paths, _SCHEMA):
            for pointer in listed.filter(pc.is_in(listed, table["pointer"])).to_pylist():
                by_pointer.pop(pointer, None)
        return list(by_pointer.values())


@dataclass(frozen=True)
class PointerJob:
    """Lists every S3 URL in a table's text columns, so a pointer counts whatever its column is called."""

    side: TableSide

    @property
    def plan(self) -> TablePlan:
        """A plan without transforms, because the engine asks every job for one."""
        return TablePlan(self.side.table, self.side.table)

    def start(self, worker: Worker) -> _PointerScan:
        return _PointerScan(Scanner(TableReader(worker, self.side), resumable=True))


@dataclass(frozen=True)
class _PointerScan:
    scanner: Scanner

    async def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        assert isinstance(unit.work, TokenRange)
        async for page in self.scanner.unit_pages(unit.work, unit.cursor):
            page.receipt.counts[Count.READ] += len(page.cells or ())
            if pointers := {pointer for batch in page.batches for pointer in _pointers_in(batch)}:
                page.receipt.output(_POINTERS, pa.table([pa.array(list(pointers), pa.binary())], schema=_SCHEMA))
            yield page.receipt


def _pointers_in(batch: Batch) -> list[bytes]:
    texts = [batch.column(column.name) for column in batch.part.columns if column.type.name == "text"]
    return [value for cells in texts for value in cells.tolist() if value and value.startswith(b"s3://")]
