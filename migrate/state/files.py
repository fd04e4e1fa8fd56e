"""Helpers for the files under `--dir`: safe names, atomic writes, and the errors that go with them."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO
from urllib.parse import quote

from migrate.errors import AnotherRunError, IncompleteError, InputError

JOURNAL, LOCK = "journal.sqlite", "lock"  # in each keyspace's state folder
ROLLBACK = "rollback"  # the folder under --dir for the files that a rollback writes
SHARED_SUFFIX = ".shared.parquet"


class StoredFileError(InputError):
    """A file in the workspace cannot be read. The path is kept apart so that a file in S3 can be named by its URL."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(f"{path} {problem}")
        self.path, self.problem = path, problem


def file_name(name: str) -> str:
    """Escapes a keyspace or table name so that it is safe as one component of a path."""
    return quote(name, safe="").replace("..", "%2E%2E")


def is_shared(path: Path | str) -> bool:
    """Whether Spark's executors write and read this file in S3 themselves. shared_storage.py describes such files."""
    return str(path).endswith(SHARED_SUFFIX)


def disk_error(path: Path, error: Exception) -> IncompleteError:
    cause = error.strerror if isinstance(error, OSError) and error.strerror else str(error)
    return IncompleteError(f"Cannot write {path}: {cause}. Free some space or fix the folder, then run this again.")


def another_run_error(keyspace: str, location: str) -> AnotherRunError:
    return AnotherRunError(
        f"Another run is already moving {keyspace} in {location}. Watch it with `status`, or stop it first."
    )


@contextmanager
def atomic_write(path: Path, *, durable: bool = True) -> Iterator[IO[bytes]]:
    """Yields a temporary file that replaces `path` when the block ends without an error. Only its owner can read it.

    With `durable`, the file and its folder are flushed to disk, so that the change survives a power failure.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        with NamedTemporaryFile(dir=path.parent, prefix=".", suffix=".partial", delete=False) as file:
            try:
                yield file
                file.flush()
                if durable:
                    os.fsync(file.fileno())
                Path(file.name).replace(path)
            finally:
                Path(file.name).unlink(missing_ok=True)
        if durable:
            folder = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)
    except OSError as error:
        raise disk_error(path, error) from error


def dated_file(folder: Path, name: str, suffix: str) -> Path:
    """Returns an unused path with the current time in its name. Plans and reports are never overwritten, because an
    earlier one may have been approved or filed.
    """
    stem = f"{file_name(name)}-{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}"
    paths = (folder / f"{stem}{f'-{number}' if number > 1 else ''}.{suffix}" for number in count(1))
    return next(path for path in paths if not path.exists())


# The disk space to allow for each row. It covers the fingerprints of the copy and of both sides of a verification, and
# the temporary files of their comparison. A large table with 16-byte keys and no TTLs needs about half of it.
DISK_BYTES_PER_ROW = 200
