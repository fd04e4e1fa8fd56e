"""For a table whose transforms change keys: which keys on the target may have come from each key on the source.

A feed gives only the source's key, and the old value that an entry of a lookup table was made from is gone by then. A
pair is added here before its row is written, and removed once its row has been seen to be absent. The index is made
from the baseline, so it is no stored format: without it, the table is indexed and scanned again.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from migrate.load.transfer import TablePair
from migrate.state.files import disk_error
from migrate.state.journal import Journal, table_folder_name
from migrate.verify.baseline import Baseline
from migrate.verify.join import open_join

KeyPair = tuple[bytes, bytes]  # a key on the source, and a key on the target
_AT_ONCE = 10_000  # SQLite limits the number of parameters


def _path(journal: Journal, table: str) -> Path:
    return journal.folder / f".keys-{table_folder_name(table)}.sqlite"  # a dot keeps it out of S3


def has_index(journal: Journal, table: str) -> bool:
    return _path(journal, table).exists()


def remove_index(journal: Journal, table: str) -> None:
    for suffix in ("", "-wal", "-shm", "-new"):
        Path(f"{_path(journal, table)}{suffix}").unlink(missing_ok=True)


def build_index(journal: Journal, table: str) -> None:
    remove_index(journal, table)
    path = _path(journal, table)
    with _reporting(path), closing(sqlite3.connect(f"{path}-new")) as db, open_join(journal.folder) as join:
        db.execute("PRAGMA journal_mode = OFF")
        db.execute("CREATE TABLE keys (static, source_key, key, PRIMARY KEY (static, source_key, key)) WITHOUT ROWID")
        join.register("baseline", Baseline(journal, table).paths())
        for rows in join.rows("SELECT static, coalesce(source_key, key), key FROM baseline ORDER BY ALL"):
            values = zip(*(column.to_pylist() for column in rows.columns), strict=True)
            db.executemany("INSERT OR IGNORE INTO keys VALUES (?, ?, ?)", values)
        db.execute("CREATE INDEX by_key ON keys (static, key)")
        db.commit()
    Path(f"{path}-new").rename(path)


class KeyIndex:
    """The index of a target table's rows, or of its statics. Each thread opens its own."""

    def __init__(self, journal: Journal, table: str, *, static: bool) -> None:
        self._path, self._static = _path(journal, table), static
        with _reporting(self._path):
            self._db = sqlite3.connect(self._path, timeout=60)
            self._db.execute("PRAGMA journal_mode = WAL")

    def close(self) -> None:
        self._db.close()

    def of_source_keys(self, keys: Sequence[bytes]) -> list[KeyPair]:
        return self._select("source_key", keys)

    def of_target_keys(self, keys: Sequence[bytes]) -> list[KeyPair]:
        return self._select("key", keys)

    def source_keys_from(self, prefix: bytes, after: bytes, most: int) -> list[bytes]:
        """Return, in the order of their bytes, the next source keys that begin with some whole cells."""
        sql = (
            "SELECT DISTINCT source_key FROM keys WHERE static = ? AND source_key >= ? AND source_key > ? "
            "AND source_key < ? ORDER BY source_key LIMIT ?"
        )
        with _reporting(self._path):
            return [key for (key,) in self._db.execute(sql, (self._static, prefix, after, prefix + b"\xff" * 5, most))]

    def add(self, pairs: Iterable[KeyPair]) -> None:
        self._change("INSERT OR IGNORE INTO keys VALUES (?, ?, ?)", pairs)

    def remove(self, pairs: Iterable[KeyPair]) -> None:
        self._change("DELETE FROM keys WHERE static = ? AND source_key = ? AND key = ?", pairs)

    def _select(self, column: str, keys: Sequence[bytes]) -> list[KeyPair]:
        found: list[KeyPair] = []
        with _reporting(self._path):
            for first in range(0, len(keys), _AT_ONCE):
                some = keys[first : first + _AT_ONCE]
                sql = f"SELECT source_key, key FROM keys WHERE static = ? AND {column} IN ({','.join('?' * len(some))})"
                found += self._db.execute(sql, (self._static, *some))
        return found

    def _change(self, sql: str, pairs: Iterable[KeyPair]) -> None:
        with _reporting(self._path), self._db:
            self._db.executemany(sql, ((self._static, *pair) for pair in pairs))


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        raise disk_error(path, error) from error


def rejected_keys(journal: Journal, pair: TablePair, rejected: Sequence[tuple[bool, bytes]]) -> list[dict[str, object]]:
    """Return the `static`, `key` and `source_key` that rejected rows of the source would have had on the target."""
    if not pair.plan.rekeyed:
        return [{"static": static, "key": key} for static, key in rejected]
    found: list[dict[str, object]] = []
    for static in {static for static, _ in rejected} if not pair.plan.lookup else ():
        with closing(KeyIndex(journal, pair.name, static=static)) as index:
            pairs = index.of_source_keys([key for part, key in rejected if part == static])
        found += ({"static": static, "key": key, "source_key": source_key} for source_key, key in pairs)
    return found
