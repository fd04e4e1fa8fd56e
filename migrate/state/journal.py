"""The journal, which holds the saved progress of one keyspace's migration.

It has a record for each table, the work units of each task with their receipts, and the names of the files that those
produced. It is a SQLite database with one writer. Each checkpoint is one transaction, so a run can resume from it
whenever the process dies. A file that the journal does not list belongs to work that will be done again.
"""

from __future__ import annotations

import json
import sqlite3
import threading
import uuid
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from itertools import filterfalse
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from migrate.cluster.ring import TokenRange
from migrate.errors import InputError
from migrate.state.directory import Workspace, state_folder
from migrate.state.files import (
    JOURNAL,
    LOCK,
    ROLLBACK,
    SHARED_SUFFIX,
    StoredFileError,
    another_run_error,
    atomic_write,
    disk_error,
    file_name,
)
from migrate.state.journal_upgrade import KEYSPACE_FACTS, upgraded_record
from migrate.state.s3 import S3Access
from migrate.state.saved_passes import ROLLBACK_TASKS, SavedPass
from migrate.state.table_record import TableRecord
from migrate.state.typed_json import from_json, to_json
from migrate.state.units import Cursor, KeyList, OutputFile, Receipt, Tally, Task, WorkUnit, share_done

T = TypeVar("T")

VERSION = 2
_TABLES_OF_VERSION_1 = """
    CREATE TABLE facts (tbl TEXT, name TEXT, value TEXT, PRIMARY KEY (tbl, name));
    CREATE TABLE units (id INTEGER PRIMARY KEY AUTOINCREMENT, task TEXT, tbl TEXT, work TEXT, receipt TEXT);
    CREATE INDEX units_of_task ON units (task, tbl);
    CREATE TABLE files (path TEXT PRIMARY KEY, task TEXT, tbl TEXT, kind TEXT, rows INTEGER);
    CREATE INDEX files_of_task ON files (task, tbl);
"""
_TABLES_OF_VERSION_2 = (
    "CREATE TABLE records (tbl TEXT PRIMARY KEY, record TEXT)",
    "CREATE TABLE saved_passes (number INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT, tbl TEXT, entry TEXT)",
    f"PRAGMA user_version = {VERSION}",
)
_USER_FACING_KINDS = frozenset({"rejects", "deleted", "overwritten"})  # These are kept outside state/.


@contextmanager
def open_journal(directory: Path | Workspace, keyspace: str) -> Iterator[Journal]:
    """Locks the keyspace's journal for writing, and creates it if it is new. Raises AnotherRunError if it is in use."""
    workspace = Workspace.of(directory)
    folder = state_folder(workspace.path.absolute(), keyspace)
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        lock = FileLock(folder / LOCK, timeout=1).acquire()  # `is_running` holds it for an instant
    except Timeout:
        raise another_run_error(keyspace, str(workspace)) from None
    except OSError as error:
        raise disk_error(folder, error) from error
    with lock, workspace.mirror.holding(folder) if workspace.mirror else nullcontext():
        if not (folder / JOURNAL).exists():
            with atomic_write(folder / JOURNAL) as file, closing(sqlite3.connect(":memory:")) as blank:
                blank.executescript(_TABLES_OF_VERSION_1 + ";".join(_TABLES_OF_VERSION_2))
                file.write(blank.serialize())
        with closing(Journal(workspace, keyspace, locked=True)) as journal:
            journal.remove_unlisted_shared_files()
            yield journal


def read_journal(directory: Path | Workspace, keyspace: str) -> closing[Journal]:
    """Opens an existing journal for reading only. It takes no lock, so another command may be running."""
    return closing(Journal(Workspace.of(directory), keyspace))


@dataclass(frozen=True)
class JournalSnapshot:
    """The facts and table records of a journal, as they were when it was read."""

    facts: dict[str, Any]
    records: dict[str, TableRecord]

    def record(self, table: str) -> TableRecord:
        return self.records.get(table, TableRecord())


def read_snapshot(workspace: Workspace, keyspace: str) -> JournalSnapshot:
    """Reads the journal without taking a lock or creating a file. If there is no journal, the snapshot is empty."""
    if keyspace not in workspace.keyspaces():
        return JournalSnapshot({}, {})
    with read_journal(workspace, keyspace) as journal:
        return JournalSnapshot(journal.facts(), {name: journal.record(name) for name in journal.tables()})


class Journal:
    """Get one from `open_journal` to write, or from `read_journal` to read. Threads may share it."""

    def __init__(self, workspace: Workspace, keyspace: str, *, locked: bool = False) -> None:
        self.workspace, self.keyspace = workspace, keyspace
        self.directory = workspace.path.absolute()
        self.folder = folder = state_folder(self.directory, keyspace)
        self._mirror, self._lock = workspace.mirror, threading.RLock()
        self._db = sqlite3.connect(folder / JOURNAL, timeout=30, isolation_level=None, check_same_thread=False)
        ((version,),) = self._run("PRAGMA user_version")
        if version > VERSION:
            raise StoredFileError(folder / JOURNAL, "was written by a later release. Upgrade keyspaces-migrate.")
        if version < 1 or self._run("PRAGMA quick_check") != [("ok",)]:
            raise self._damaged("it is cut short or overwritten")
        if version < VERSION:
            self._upgrade(in_place=locked)

    def _upgrade(self, *, in_place: bool) -> None:
        """Converts a version 1 journal. Without the lock, only a copy in memory is converted."""
        if not in_place:
            with closing(self._db) as stored:
                self._db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
                stored.backup(self._db)
        facts: dict[str, dict[str, Any]] = defaultdict(dict)
        for table, name, value in self._run("SELECT tbl, name, value FROM facts"):
            facts[table][name] = self._parse(value)
        keyspace, rolled_back_at = facts.pop("", {}), self._rolled_back_in_version_1()
        with self.transaction():
            for statement in _TABLES_OF_VERSION_2:
                self._run(statement)
            for table, own in facts.items():
                self._store(table, upgraded_record(own, keyspace, rolled_back_at))
            self._run("DELETE FROM facts WHERE tbl <> '' OR name IN (?, ?, ?, ?)", *KEYSPACE_FACTS)
            if not facts and keyspace.get("cutover_at"):
                self.set_facts(cut_over_without_tables_at=keyspace["cutover_at"])

    def _rolled_back_in_version_1(self) -> float | None:
        """Returns when a rollback was recorded, if ever. In version 1 it had a journal of its own under rollback/."""
        for (identity,) in self._run("SELECT value FROM facts WHERE name = 'pins' LIMIT 1"):
            keyspace = self._parse(identity)["target table"].partition(".")[0]
            path = state_folder(self.directory / ROLLBACK, keyspace) / JOURNAL
            if self._mirror:
                self._mirror.fetch_file(path)
            if path.exists():
                with closing(sqlite3.connect(path)) as back:
                    found = back.execute("SELECT value FROM facts WHERE name = 'cutover_at'").fetchone()
                return float(json.loads(found[0]) or 0) if found else None
        return None

    def close(self) -> None:
        self._db.close()

    def persist(self) -> None:
        """Makes sure that everything committed so far would survive the loss of this machine's process.

        On a local disk that is already so. In S3 the upload normally lags by some seconds, so this waits for it.
        """
        if self._mirror:
            self._mirror.push()

    def persist_file(self, path: Path) -> None:
        """Does what `persist` does, for one file."""
        if self._mirror:
            self._mirror.upload(path)

    def check_writable(self) -> None:
        """Raises if progress can no longer be saved.

        This matters only in S3, where a background upload can fail unnoticed and the lease can expire. A local write
        fails at once, and a file lock does not expire.
        """
        if self._mirror:
            self._mirror.check()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            self._run("SAVEPOINT change")
            try:
                yield
                self._run("RELEASE change")
            except BaseException:
                self._db.rollback()
                raise

    def facts(self) -> dict[str, Any]:
        """Returns the named values that concern the whole keyspace. No decision to delete or overwrite rows uses
        them."""
        return {name: self._parse(value) for name, value in self._run("SELECT name, value FROM facts")}

    def set_facts(self, **facts: Any) -> None:
        with self.transaction():
            for name, value in facts.items():
                self._run("INSERT OR REPLACE INTO facts VALUES ('', ?, ?)", name, json.dumps(value))

    def record(self, table: str) -> TableRecord:
        """Returns a copy of the table's record, or a blank record for an unknown table. Use `editing` to change it."""
        rows = self._run("SELECT record FROM records WHERE tbl = ?", table)
        return self._load(TableRecord, rows[0][0]) if rows else TableRecord()

    @contextmanager
    def editing(self, table: str) -> Iterator[TableRecord]:
        """Yields the table's record, and saves it when the block ends if it was changed."""
        with self._lock:
            record = self.record(table)
            yield record
            if record != self.record(table):
                self._store(table, record)

    def tables(self) -> list[str]:
        return [name for (name,) in self._run("SELECT tbl FROM records ORDER BY tbl")]

    def add_saved_pass(self, saved: SavedPass) -> None:
        self._run("INSERT INTO saved_passes VALUES (NULL, ?, ?, ?)", saved.id, saved.table, to_json(saved))

    def saved_passes(self) -> Iterator[SavedPass]:
        """Yields the passes that `undo` can take back, starting with the latest."""
        for (entry,) in self._run("SELECT entry FROM saved_passes ORDER BY number DESC"):
            yield self._load(SavedPass, entry)

    def forget_saved_pass(self, saved: SavedPass) -> None:
        """Removes the pass from the list that `undo` works through. Its files stay on disk."""
        self._run("DELETE FROM saved_passes WHERE id = ? AND tbl = ?", saved.id, saved.table)

    def kept_files(self, task: Task, kind: str) -> list[Path]:
        """Returns the files that workers saved immediately, without waiting for a checkpoint.

        They are found by name and not through the journal, so they include those of a pass that crashed.
        """
        folder = output_folder(self.folder, task, kind)
        if self._mirror:
            self._mirror.fetch_folder(folder)
        return sorted(folder.glob(f"{task.kind}-*.parquet"))

    def tasks(self) -> list[Task]:
        return [Task(*row) for row in self._run("SELECT DISTINCT task, tbl FROM units ORDER BY task, tbl")]

    def add_units(self, task: Task, works: Iterable[TokenRange | KeyList], first: Receipt | None = None) -> None:
        """Adds a work unit for each token range or key list. The first unit starts with the receipt `first`."""
        with self.transaction():
            for work in works:
                fields = [work.low, work.high] if isinstance(work, TokenRange) else [self._name(work.path), work.group]
                row = *task, json.dumps(fields), _receipt_text(first or Receipt())
                self._run("INSERT INTO units VALUES (NULL, ?, ?, ?, ?)", *row)
                first = None

    def units(self, task: Task) -> list[tuple[WorkUnit, Receipt]]:
        units = []
        for id, work, text in self._run("SELECT id, work, receipt FROM units WHERE task = ? AND tbl = ?", *task):
            first, second = self._parse(work)
            piece = KeyList(self.directory / first, second) if isinstance(first, str) else TokenRange(first, second)
            receipt = _receipt_from(self._parse(text))
            units.append((WorkUnit(id, task, piece, receipt.cursor), receipt))
        return units

    def receipt(self, unit_id: int) -> Receipt:
        ((text,),) = self._run("SELECT receipt FROM units WHERE id = ?", unit_id)
        return _receipt_from(self._parse(text))

    def tally(self, task: Task) -> Tally:
        """Adds up the receipts of all of the task's work units."""
        tally = Tally()
        for unit, receipt in self.units(task):
            tally.total.add(receipt)
            tally.units += 1
            tally.units_done += receipt.done
            tally.covered += share_done(unit.work, receipt)
        return tally

    def checkpoint(self, receipts: Mapping[int, Receipt], files: Iterable[OutputFile]) -> None:
        """Adds each receipt to that of the unit with its id, and lists the files, all in one transaction."""
        self.check_writable()
        with self.transaction():
            for id, later in receipts.items():
                receipt = self.receipt(id)
                receipt.add(later)
                self._run("UPDATE units SET receipt = ? WHERE id = ?", _receipt_text(receipt), id)
            for file in files:
                row = self._name(file.path), *file.task, file.kind, file.rows
                self._run("INSERT OR REPLACE INTO files VALUES (?, ?, ?, ?, ?)", *row)

    def new_file(self, task: Task, kind: str) -> Path:
        return output_folder(self.folder, task, kind) / f"{task.kind}-{uuid.uuid4().hex}.parquet"

    def files(self, task: Task, kind: str) -> list[OutputFile]:
        rows = self._run("SELECT path, rows FROM files WHERE task = ? AND tbl = ? AND kind = ?", *task, kind)
        return [OutputFile(task, kind, self.directory / path, count) for path, count in rows]

    def paths(self, task: Task, kind: str, *, fetch: bool = True) -> list[Path]:
        """Returns the paths of the task's files. Without `fetch`, a shared file may be in S3 only, and empty here."""
        paths = [file.path for file in self.files(task, kind)]
        if fetch:
            self.fetch(paths)
        return paths

    def fetch(self, paths: Iterable[Path]) -> None:
        """Makes sure that these files can be read on this machine."""
        if self._mirror:
            self._mirror.fetch_shared_files(paths)

    def rows_in(self, path: Path) -> int:
        """Returns the number of rows in a listed file."""
        ((rows,),) = self._run("SELECT rows FROM files WHERE path = ?", self._name(path))
        return int(rows)

    def s3_access(self) -> S3Access:
        """Returns what an executor needs to reach the workspace, which must be in S3."""
        assert self._mirror
        return self._mirror.access()

    def add_shared_file(self, name: Path) -> Path:
        """Returns the path of a file that an executor has put in the workspace. It is not listed yet."""
        assert self._mirror
        self._mirror.add_shared_file(path := self.directory / name)
        return path

    def remove_unlisted_shared_files(self) -> None:
        """Removes what lost executors, repeated tasks and killed runs have left in S3."""
        if self._mirror:
            for path in filterfalse(self._lists, self.folder.rglob(f"*{SHARED_SUFFIX}")):
                self._remove(path)

    @contextmanager
    def replacing(self, paths: Sequence[Path], files: Iterable[OutputFile]) -> Iterator[None]:
        """Lists `files` in place of `paths`, in one transaction with the block, and then removes those from disk."""
        with self.transaction():
            for path in paths:
                self._run("DELETE FROM files WHERE path = ?", self._name(path))
            self.checkpoint({}, files)
            yield
        for path in paths:
            self._remove(path)

    def replace_files(self, paths: Sequence[Path], *files: OutputFile) -> None:
        with self.replacing(paths, files):
            pass

    def forget_files(self, task: Task, kind: str) -> None:
        """Stops listing the files. They stay on disk until `remove_orphan_files`, so this can be part of a
        transaction."""
        self._run("DELETE FROM files WHERE task = ? AND tbl = ? AND kind = ?", *task, kind)

    def relabel_files(self, task: Task, kind: str, new: str) -> None:
        self._run("UPDATE files SET kind = ? WHERE task = ? AND tbl = ? AND kind = ?", new, *task, kind)

    def move_files(self, task: Task, kind: str, to: Task) -> None:
        """Lists the files under another task. They stay where they are on disk."""
        self._run("UPDATE files SET task = ?, tbl = ? WHERE task = ? AND tbl = ? AND kind = ?", *to, *task, kind)

    def remove_orphan_files(self, task: Task, kind: str) -> None:
        """Removes from disk the task's files of this kind that the journal does not list."""
        folder = output_folder(self.folder, task, kind)
        for pattern in (f"{task.kind}-*.parquet", f"*{SHARED_SUFFIX}", ".*.partial"):
            for path in filterfalse(self._lists, list(folder.glob(pattern))):
                self._remove(path)

    def clear(self, task: Task) -> None:
        """Forgets a task and removes its files, except for the rows that it saved before deleting or overwriting
        them."""
        with self.transaction():
            self._run("DELETE FROM units WHERE task = ? AND tbl = ?", *task)
            self._run("DELETE FROM files WHERE task = ? AND tbl = ?", *task)
        for folder in (self.folder / task.kind / table_folder_name(task.table)).glob("*"):
            self.remove_orphan_files(task, folder.name)
        self.remove_orphan_files(task, "rejects")

    def forget_table(self, table: str) -> None:
        for task in self.tasks():
            if task.table == table:
                self.clear(task)
        self._run("DELETE FROM records WHERE tbl = ?", table)

    def _store(self, table: str, record: TableRecord) -> None:
        self._run("INSERT OR REPLACE INTO records VALUES (?, ?)", table, to_json(record))

    def _load(self, kind: type[T], text: str) -> T:
        try:
            return from_json(kind, text)
        except ValueError as error:
            raise self._damaged("an entry cannot be read") from error

    def _lists(self, path: Path) -> bool:
        return bool(self._run("SELECT 1 FROM files WHERE path = ?", self._name(path)))

    def _remove(self, path: Path) -> None:
        if self._mirror:
            self._mirror.remove(path)
        else:
            path.unlink()

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self.directory))

    def _run(self, sql: str, *values: object) -> list[Any]:
        try:
            with self._lock:
                return self._db.execute(sql, values).fetchall()
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB", "SQLITE_ERROR")):
                raise self._damaged(str(error)) from error
            raise disk_error(self.folder / JOURNAL, error) from error

    def _parse(self, text: str) -> Any:
        try:
            return json.loads(text)
        except (TypeError, ValueError) as error:
            raise self._damaged("an entry cannot be read") from error

    def _damaged(self, cause: str) -> InputError:
        folder = self.workspace.location(self.folder)
        return InputError(
            f"The state file {folder}/{JOURNAL} is damaged: {cause}. Nothing was written. Remove {folder}, "
            "then either run `verify --repair` to finish from what the target holds, or `reset` and copy again."
        )


def output_folder(state: Path, task: Task, kind: str) -> Path:
    """Returns the folder for a task's files of one kind. `state` is the journal's folder."""
    if kind in _USER_FACING_KINDS:
        directory = state.parent.parent / (ROLLBACK if task.kind.startswith(ROLLBACK_TASKS) else "")
        return directory / kind / table_folder_name(task.table)
    return state / task.kind / table_folder_name(task.table) / kind


def table_folder_name(table: str) -> str:
    """Tables whose names differ only in case must not share a folder, on any file system."""
    return file_name(table) + ("" if table == table.lower() else f"-{zlib.crc32(table.encode()):08x}")


def _receipt_text(receipt: Receipt) -> str:
    cursor = receipt.cursor
    key = cursor and cursor.key and [None if cell is None else cell.hex() for cell in cursor.key]
    fields = {
        "counts": receipt.counts,
        "last_expiry": receipt.last_expiry,
        "notes": receipt.notes,
        "done": receipt.done,
    }
    return json.dumps({"token": cursor and cursor.token, "key": key, **fields})


def _receipt_from(fields: dict[str, Any]) -> Receipt:
    key = fields["key"] and tuple(None if cell is None else bytes.fromhex(cell) for cell in fields["key"])
    cursor = None if fields["token"] is None else Cursor(fields["token"], key)
    return Receipt(cursor, Counter(fields["counts"]), fields["last_expiry"], fields["notes"], fields["done"])
