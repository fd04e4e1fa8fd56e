"""The stored states of a table's rows by key, so that a few changed keys can be merged without reading every state.

The index is made from the files of `cut_over_rows`, so it is no stored format. Whenever it may not match them, because
another command has added states or a process was killed, it is made again.
"""

import json
import sqlite3
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from migrate.load.read.by_key import KeyChunk
from migrate.state import parquet
from migrate.state.files import disk_error
from migrate.state.journal import Journal, table_folder_name
from migrate.state.units import Cursor
from migrate.verify import row_states
from migrate.verify.join import open_join
from migrate.verify.rollback.cut_over_rows import register_states, start_paths, states_task
from migrate.verify.rollback.merge_job import KEYS
from migrate.verify.row_states import LATER, SeenOn

_LAYOUT = 1
_START, _PAGE_KEYS = "start", 2_000
_NAMES = [name for name, _ in row_states.STATE]
_TABLES = "CREATE TABLE IF NOT EXISTS made_from (name PRIMARY KEY, files);" + "".join(
    f"CREATE TABLE IF NOT EXISTS {name} (static, key, seen, seen_at, source_key, state, "
    "PRIMARY KEY (static, key, seen, seen_at)) WITHOUT ROWID;"
    for name in (_START, LATER)
)


def _path(journal: Journal, table: str) -> Path:
    return journal.folder / f".states-{_LAYOUT}-{table_folder_name(table)}.sqlite"  # a dot keeps it out of S3


def remove_state_index(journal: Journal, table: str) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{_path(journal, table)}{suffix}").unlink(missing_ok=True)


class StateIndex:
    """Each thread opens its own. Call `update` before any state is added, and `seal` after the last."""

    def __init__(self, journal: Journal, table: str) -> None:
        self._journal, self._table, self._path = journal, table, _path(journal, table)
        with self._reporting():
            self._db = sqlite3.connect(self._path, timeout=60)
            self._db.executescript(f"PRAGMA journal_mode = WAL; {_TABLES} PRAGMA synchronous = NORMAL")

    def close(self) -> None:
        self._db.close()

    def update(self, notify: Callable[[str], None] = lambda _: None) -> None:
        """Load whichever of the two sets of files has changed."""
        with self._reporting():
            made_from = dict(self._db.execute("SELECT * FROM made_from"))
            for name, files in self._files().items():
                if made_from.get(name) != files:
                    if name == _START:
                        notify(f"Indexing the rows of {self._table} as they were at the cut-over")
                    self._load(name)
            with self._db:
                self._db.execute("DELETE FROM made_from")
                self._db.execute("INSERT INTO made_from VALUES (?, ?)", (_START, self._files()[_START]))

    def seal(self) -> None:
        """Record that the index matches the files as they are now."""
        with self._reporting(), self._db:
            self._db.executemany("INSERT OR REPLACE INTO made_from VALUES (?, ?)", self._files().items())

    def add(self, states: pa.Table, *, latest: bool = True) -> None:
        """Add later states. If they are the `latest`, each replaces that of its side and the attempts before it."""
        rows = [
            (each["static"], each["key"], each["seen"], each["seen_at"], each["source_key"], _encoded(each))
            for each in states.to_pylist()
        ]
        replaced = [row[:3] for row in rows if latest and row[2] != SeenOn.ATTEMPT]
        with self._reporting(), self._db:
            self._db.executemany(
                f"DELETE FROM {LATER} WHERE static = ? AND key = ? AND seen IN (?, '{SeenOn.ATTEMPT}')", replaced
            )
            self._db.executemany(f"INSERT OR REPLACE INTO {LATER} VALUES (?, ?, ?, ?, ?, ?)", rows)

    def chunk(self, static: bool, keys: Sequence[bytes], width: int) -> KeyChunk:
        """Return some keys of the target, which have `width` columns, with all that a merge needs to know of them."""
        entries: dict[bytes, dict[str, Any]] = defaultdict(lambda: {"earlier": [], "source_key": None})
        with self._reporting():
            for first in range(0, len(keys), _PAGE_KEYS):
                some = keys[first : first + _PAGE_KEYS]
                for name in (_START, LATER):
                    sql = f"SELECT key, source_key, state FROM {name} WHERE static = ? AND key IN "
                    for key, source_key, state in self._db.execute(
                        f"{sql}({','.join('?' * len(some))})", (static, *some)
                    ):
                        entries[key]["earlier"].append(dict(zip(_NAMES, json.loads(state), strict=True)))
                        entries[key]["source_key"] = source_key or entries[key]["source_key"]
        table = pa.Table.from_pylist([{"static": static, "key": key, **entries[key]} for key in keys], KEYS)
        return KeyChunk(table, static, parquet.key_cells(table["key"], width), Cursor(0))

    def keys_of_partition(self, partition: bytes) -> Iterator[list[bytes]]:
        """Yield the keys of a partition's rows that have a state, unless they were absent when last seen on the
        target."""
        was_there = f"""
            SELECT json_extract(state, '$[{_NAMES.index("hash")}]') OR seen = '{SeenOn.ATTEMPT}' FROM {LATER}
            WHERE static = 0 AND key = a.key AND seen <> '{SeenOn.SOURCE}' ORDER BY seen_at DESC LIMIT 1"""
        for name in (_START, LATER):
            sql = f"""
                SELECT DISTINCT key FROM {name} a
                WHERE static = 0 AND key > ? AND key < ? AND coalesce(({was_there}), 1) ORDER BY key LIMIT ?"""
            keys = [partition]
            while keys:
                with self._reporting():
                    keys = [key for (key,) in self._db.execute(sql, (keys[-1], partition + b"\xff" * 5, _PAGE_KEYS))]
                yield keys

    def _files(self) -> dict[str, str]:
        later = self._journal.kept_files(states_task(self._table), LATER)
        paths = {_START: start_paths(self._journal, self._table), LATER: later}
        return {name: " ".join(sorted(path.name for path in each)) for name, each in paths.items()}

    def _load(self, name: str) -> None:
        columns = f"static, key, coalesce(seen, ''), coalesce(seen_at, 0), source_key, json_array({', '.join(_NAMES)})"
        with self._db, open_join(self._journal.folder) as join:
            self._db.execute("DELETE FROM made_from WHERE name = ?", (name,))
            self._db.execute(f"DELETE FROM {name}")
            register_states(join, self._journal, self._table)
            for rows in join.rows(f"SELECT {columns} FROM {name} ORDER BY static, key"):
                values = zip(*(column.to_pylist() for column in rows.columns), strict=True)
                self._db.executemany(f"INSERT OR REPLACE INTO {name} VALUES (?, ?, ?, ?, ?, ?)", values)

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.DatabaseError as error:
            if error.sqlite_errorname.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
                remove_state_index(self._journal, self._table)  # The next run makes it again.
            raise disk_error(self._path, error) from error


def _encoded(entry: dict[str, Any]) -> str:
    return json.dumps([entry[name] for name in _NAMES], separators=(",", ":"))
