"""The files of a workspace in S3 that Spark's executors write and read themselves, without the driver.

Each has a new, random name and is never changed. So a write from an executor that has been given up for lost, or from
a run that has lost its lease, can only leave a file that no journal lists. Only the `Mirror` deletes them.
"""

import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from migrate.errors import InputError
from migrate.state import parquet, sliced_files
from migrate.state.files import SHARED_SUFFIX, StoredFileError, disk_error
from migrate.state.s3 import ObjectChangedError, S3Access
from migrate.state.s3_prefix import S3Prefix

_ACCESS_SECONDS = 60  # between look-ups; botocore renews credentials at least ten minutes before they expire
_TAIL_BYTES = 2**18  # enough for the usual footer
_FILES_AT_ONCE = 8


class SharedFile(NamedTuple):
    name: Path  # relative to the workspace
    rows: int


class SharedStorage:
    """`get_access` returns the driver's current access to the workspace. Temporary files go in `scratch`."""

    def __init__(self, get_access: Callable[[], S3Access], scratch: Path | None = None) -> None:
        self._get_access, self._scratch = get_access, scratch
        self._lock = threading.Lock()
        self._opened: tuple[S3Access, S3Prefix] | None = None
        self._checked_at = 0.0

    @contextmanager
    def temporary_folder(self) -> Iterator[Path]:
        try:
            with TemporaryDirectory(prefix="join-", dir=self._scratch) as folder:
                yield Path(folder)
        except OSError as error:
            raise disk_error(Path(error.filename or self._scratch or "a temporary file"), error) from error

    def write(self, folder: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> SharedFile:
        """Store the rows as a sliced file in this folder of the workspace."""
        return self._store(folder, lambda path: sliced_files.write(path, schema, tables))

    def write_in_order(self, folder: Path, schema: pa.Schema, tables: Iterable[pa.Table]) -> SharedFile:
        """Store the rows as they come, in a file that can only be read whole."""
        return self._store(folder, lambda path: parquet.write(path, schema, tables))

    def merge(self, names: Sequence[Path]) -> SharedFile:
        """Store the rows of these sliced files once more, as one file beside them."""
        with self.temporary_folder() as here, ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
            paths = list(threads.map(lambda name: self._download(name, here / name.name, None), names))
            return self._store(names[0].parent, lambda path: sliced_files.merge(paths, path))

    def read(self, names: Sequence[Path], schema: pa.Schema, slices: range) -> Iterator[pa.Table]:
        """Yield the rows of some slices from these sliced files. Little else of them is downloaded."""
        with self.temporary_folder() as here, ThreadPoolExecutor(_FILES_AT_ONCE) as threads:
            for first in range(0, len(names), _FILES_AT_ONCE):
                some = names[first : first + _FILES_AT_ONCE]
                paths = threads.map(lambda name: self._download(name, here / name.name, slices), some)
                for name, path in zip(some, paths, strict=True):
                    try:
                        yield from sliced_files.read(path, schema, slices)
                    except StoredFileError as error:
                        raise InputError(f"{self._prefix().url}/{name} {error.problem}") from error
                    path.unlink()

    def _store(self, folder: Path, write: Callable[[Path], int]) -> SharedFile:
        name = folder / f"{uuid.uuid4().hex}{SHARED_SUFFIX}"
        with self.temporary_folder() as here:
            rows, prefix = write(here / name.name), self._prefix()
            try:
                prefix.upload(str(name), here / name.name)
            except ObjectChangedError:  # The request was repeated, and its first try may have got through.
                if prefix.age(str(name)) is None:
                    raise
        return SharedFile(name, rows)

    def _download(self, name: Path, path: Path, slices: range | None) -> Path:
        """Save the file to `path`. With `slices`, only what they need is fetched, and the rest is left as holes."""
        prefix = self._prefix()
        try:
            if slices is not None:
                _download_slices(prefix, str(name), path, slices)
            elif not prefix.download(str(name), path):
                raise ObjectChangedError
        except (ObjectChangedError, pa.ArrowInvalid):
            raise InputError(
                f"{prefix.url}/{name} is missing or damaged. Restore it, or start in a new --dir."
            ) from None
        return path

    def _prefix(self) -> S3Prefix:
        with self._lock:
            if not self._opened or time.monotonic() - self._checked_at > _ACCESS_SECONDS:
                access, self._checked_at = self._get_access(), time.monotonic()
                if not self._opened or self._opened[0] != access:
                    self._opened = access, S3Prefix(access.path, access)
            return self._opened[1]


def _download_slices(prefix: S3Prefix, name: str, path: Path, slices: range) -> None:
    with path.open("wb") as file:
        size = prefix.copy_range(name, file, -_TAIL_BYTES)
        fetched_from = max(size - _TAIL_BYTES, 0)
        # A Parquet file ends with its footer, the footer's length in four bytes, and four more bytes.
        with path.open("rb") as written:
            written.seek(max(size - 8, 0))
            footer_start = max(size - 8 - int.from_bytes(written.read(4), "little"), 0)
        if footer_start < fetched_from:
            prefix.copy_range(name, file, footer_start, fetched_from)
        footer = pq.read_metadata(path)
        for each in sliced_files.byte_ranges(footer, sliced_files.groups_with(footer, slices)):
            if each.start < fetched_from:
                prefix.copy_range(name, file, each.start, min(each.stop, fetched_from))
