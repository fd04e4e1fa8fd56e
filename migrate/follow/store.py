"""What a follower keeps in the journal, so that another run can go on from its last checkpoint without a scan.

A checkpoint has the feed's position, every key that is still in memory, and the outputs of the work done since the last
one. Keys that do not fit in memory wait in files of their own, which are the backlog.
"""

import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from migrate.feeds.api import Bound, Position, Slice
from migrate.follow.queue import Entries, Item, Stage
from migrate.follow.tables import BacklogFile, TableProgress
from migrate.state import parquet
from migrate.state.following import FollowStatus, save_follow_status
from migrate.state.journal import Journal
from migrate.state.life_cycle import Event, State, allows
from migrate.state.rows import REJECTS
from migrate.state.saved_passes import ROLLBACK_TASKS
from migrate.state.units import COPY, OutputFile, Task
from migrate.verify.rollback.small_files import merge_small_files
from migrate.verify.row_updates import VERIFIED, WRITTEN
from migrate.verify.task_kinds import FOLLOW

_PENDING, _BACKLOG = "pending", "backlog"
_KEYS_PER_FILE = 10_000
_SCHEMA = parquet.versioned(
    "pending keys",
    1,
    [
        ("table", pa.string()),
        ("static", pa.bool_()),
        ("stage", pa.int8()),
        ("cause", pa.int8()),
        ("key", pa.binary()),  # of a row, or of the partition of a slice
        ("slice", pa.list_(pa.struct([("values", pa.list_(pa.binary())), ("inclusive", pa.bool_())]))),  # its two ends
    ],
)

QueueEntries = Mapping[tuple[str, bool], list[Entries]]  # by the table's name, and whether they are of its statics


@dataclass(frozen=True)
class Checkpoint:
    position: Position | None
    entries: QueueEntries
    outputs: Mapping[tuple[str, str], list[pa.Table]]  # by table and kind of file
    loaded: list[Path]  # files of the backlog whose keys have been dealt with, or are in `entries`
    tables: list[TableProgress]
    status: FollowStatus


class FollowStore:
    """Any thread may use it. Whoever folds or compacts updates holds `rewriting`."""

    def __init__(self, journal: Journal, *, backwards: bool = False) -> None:
        self.journal, self._backwards = journal, backwards
        self.rewriting = threading.Lock()
        # While tables move in waves, some can be followed in each direction.
        self._kind = f"{ROLLBACK_TASKS}-{FOLLOW}" if backwards else FOLLOW
        self._all_tables = Task(self._kind, "all tables")  # No table has that name.
        self._position_fact = "follow_position" + "_in_reverse" * backwards

    @property
    def position(self) -> Position | None:
        """Where the feed was at the last checkpoint."""
        position: Position | None = self.journal.facts().get(self._position_fact)
        return position

    def followed_tables(self) -> list[str]:
        """Return the tables that are being followed in this store's direction."""
        records = {name: self.journal.record(name) for name in self.journal.tables()}
        return [
            name
            for name, record in records.items()
            if record.followed and (record.state is State.CUT_OVER) == self._backwards
        ]

    def forget(self, table: str) -> None:
        """Drop a table's keys and verified rows, because it has not been followed without a break."""
        self.journal.clear(Task(self._kind, table))
        with self.journal.editing(table) as record:
            record.followed = None

    def forget_all(self) -> None:
        for table in self.followed_tables():
            self.forget(table)
        self.journal.clear(self._all_tables)
        self.journal.set_facts(**{self._position_fact: None})
        save_follow_status(self.journal, None)

    def tidy(self, table: str) -> None:
        """Remove what a killed run left behind, and the rejected rows, which are about to be tried again."""
        self.journal.forget_files(Task(self._kind, table), REJECTS)
        for kind in (REJECTS, _BACKLOG, WRITTEN.update_kind, VERIFIED.update_kind):
            self.journal.remove_orphan_files(self._task_of(table, kind), kind)

    def pending(self) -> QueueEntries:
        self.journal.remove_orphan_files(self._all_tables, _PENDING)
        return self.read(self.journal.paths(self._all_tables, _PENDING))

    def backlog(self, table: str, since: float) -> list[BacklogFile]:
        return [
            BacklogFile(file.path, file.rows, since) for file in self.journal.files(Task(self._kind, table), _BACKLOG)
        ]

    def add_to_backlog(self, table: str, static: bool, entries: Iterable[Entries], since: float) -> list[BacklogFile]:
        task, files = Task(self._kind, table), []
        for each in entries:
            for first in range(0, len(each.items), _KEYS_PER_FILE):
                some = each._replace(items=each.items[first : first + _KEYS_PER_FILE])
                files.append(self._write(task, _BACKLOG, _as_tables({(table, static): [some]})))
        self.journal.checkpoint({}, files)
        return [BacklogFile(file.path, file.rows, since) for file in files]

    def read(self, paths: Sequence[Path]) -> QueueEntries:
        found = defaultdict(list)
        for rows in parquet.read(paths, _SCHEMA):
            shared, items = [rows[name].to_numpy() for name in ("table", "static", "stage", "cause")], _items(rows)
            starts = 1 + np.flatnonzero(np.any([column[1:] != column[:-1] for column in shared], axis=0))
            for first, end in pairwise([0, *starts.tolist(), len(rows)]):
                table, static, stage, cause = (column[first : first + 1].item() for column in shared)
                found[table, static].append(Entries(items[first:end], Stage(stage), cause))
        return found

    def save(self, checkpoint: Checkpoint) -> None:
        journal = self.journal
        files = [
            self._write(self._task_of(table, kind), kind, rows) for (table, kind), rows in checkpoint.outputs.items()
        ]
        if any(checkpoint.entries.values()):
            files.append(self._write(self._all_tables, _PENDING, _as_tables(checkpoint.entries)))
        replaced = [*journal.paths(self._all_tables, _PENDING), *checkpoint.loaded]
        with journal.replacing(replaced, files):
            if checkpoint.position is not None:
                journal.set_facts(**{self._position_fact: checkpoint.position})
            save_follow_status(journal, checkpoint.status)
            for table in checkpoint.tables:
                self._update_record(table)
        journal.persist()

    def compact(self, table: str) -> None:
        if self.rewriting.acquire(blocking=False):
            try:
                if self._backwards:
                    merge_small_files(self.journal, table)
                for updated in () if self._backwards else (WRITTEN, VERIFIED):
                    updated.compact(self.journal, self._task_of(table, updated.update_kind))
            finally:
                self.rewriting.release()

    def _update_record(self, table: TableProgress) -> None:
        with self.journal.editing(table.name) as record:
            if not allows(record.state, Event.CARRY_BACK if self._backwards else Event.COPY):
                return  # The application has just changed sides.
            record.followed = table.followed
            if table.idle_because or not table.followed.verified:
                return
            if table.in_doubt and not (table.on_disk or table.error):
                return  # It will soon be known.
            current = not (table.on_disk or table.unresolved or table.error)
            record.problem = table.error or next(iter(table.unresolved), None)
            if self._backwards:
                record.carried_back_as_of = table.written_until if current else record.carried_back_as_of
                return
            record.advance(Event.CATCH_UP if current else Event.FALL_BEHIND)
            record.current_as_of = table.written_until if current else record.current_as_of
            record.rejected = len(table.rejected)

    def _task_of(self, table: str, kind: str) -> Task:
        return Task(COPY if kind == WRITTEN.update_kind and not self._backwards else self._kind, table)

    def _write(self, task: Task, kind: str, tables: list[pa.Table]) -> OutputFile:
        path = self.journal.new_file(task, kind)
        return OutputFile(task, kind, path, parquet.write(path, tables[0].schema, [pa.concat_tables(tables)]))


def _as_tables(by_queue: QueueEntries) -> list[pa.Table]:
    tables = []
    for (name, static), entries in by_queue.items():
        for items, stage, cause in entries:
            keys, ends = items, pa.nulls(len(items), _SCHEMA.field("slice").type)
            if Slice in set(map(type, items)):
                keys = [item if isinstance(item, bytes) else item.partition for item in items]
                ends = [None if isinstance(item, bytes) else [item.start, item.end] for item in items]
            same = [pa.repeat(each, len(items)) for each in (name, static)]
            numbers = [np.full(len(items), each, np.int8) for each in (stage, cause)]
            tables.append(pa.table([*same, *numbers, keys, ends], schema=_SCHEMA))
    return tables


def _items(rows: pa.Table) -> list[Item]:
    items = rows["key"].to_numpy().tolist()
    for at in np.flatnonzero(rows["slice"].is_valid().to_numpy()).tolist():
        ends = rows["slice"][at].as_py()
        items[at] = Slice(items[at], *(Bound(tuple(end["values"]), end["inclusive"]) for end in ends))
    return list(items)
