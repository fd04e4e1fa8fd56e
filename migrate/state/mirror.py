"""Keeps a local folder in step with a prefix in S3, by uploading its changes every few seconds.

What S3 holds is always a state that a crash could have left on a local disk. A journal is uploaded after the files that
it lists, and a file is deleted from S3 only after the upload of a journal that no longer lists it.

A run can be suspended between any two requests, and wake after another has taken over. Three rules make that harmless:

1. A write replaces only the version of the object that this run last saw. If the object has changed, the run reads its
   new ETag, and then renews its lease before it tries again.
2. Each run uploads a journal that differs from every earlier one before it deletes anything, so that an earlier run's
   conditional write of the journal must fail.
3. A run renews its lease between uploading a journal and deleting the files which that journal has dropped. Any later
   run therefore starts from a journal that does not need them.

A shared file, which an executor has put in S3, is never uploaded from here. An empty file stands for it in the folder
until something on this machine needs its content, so it is listed, dated and removed like any other.
"""

import os
import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote

from migrate.cluster.retry import OutageError
from migrate.errors import MigrateError
from migrate.state.files import JOURNAL, LOCK, ROLLBACK, another_run_error, atomic_write, is_shared
from migrate.state.lease import RENEW_SECONDS, Lease
from migrate.state.s3 import REQUESTS_AT_ONCE, ObjectChangedError, S3Access
from migrate.state.s3_prefix import S3Prefix

_PUSH_SECONDS = 3
_MOST_FAILED_PUSHES = 7  # in a row
_MOST_CONFLICTS = 5  # over one write
# Commands read these folders as well as state/. Anything else under the prefix may be huge, so it is not downloaded.
_FETCHED_AT_START = ("behaviour", "created", "plans", "playbooks", "reports")
_FETCHED_WITH_JOURNAL = ("rejects", "differences")  # only the files of the keyspace that is leased
# Name prefixes of unfinished files, leases and temporary files. The journal is uploaded separately, as a snapshot.
_NOT_MIRRORED = (".", "join-", JOURNAL)
_PROGRESS, _CONTROL = "progress.json", "control.json"

_FileVersion = tuple[int, int, int]


class Mirror:
    def __init__(self, prefix: S3Prefix, folder: Path) -> None:
        self.url = prefix.url
        self._prefix = prefix
        self._folder = folder
        self._in_s3: dict[str, _FileVersion] = {}  # the version of each local file that S3 has
        self._journals: dict[str, int] = {}  # a hash of each journal as it was last uploaded
        self._leases: dict[str, Lease] = {}  # by state folder
        self._unconfirmed: set[str] = set()  # names whose last write is not known to have succeeded
        self._to_remove: set[Path] = set()
        self._lock = threading.RLock()
        self._failures: list[str] = []
        for name in _FETCHED_AT_START:
            self._fetch(name, deep=True)
        self.fetch_journals()

    def close(self) -> None:
        if not self._leases:  # A lease that is left means that the last push failed, which was reported.
            self.push()

    def fetch_journals(self) -> None:
        """Downloads the journals of the keyspaces that this run does not hold, to see how far other runs have come."""
        with self._lock:
            for name in set(self._prefix.folders("state")) - self._leases.keys():
                self._fetch(name)
                self._prefix.download(f"{name}/{JOURNAL}", self._folder / name / JOURNAL)

    def fetch_folder(self, folder: Path) -> None:
        """Downloads a folder that is normally left in S3, such as that of a table's deleted rows."""
        with self._lock:
            self._fetch(self._name(folder), deep=True)

    def fetch_file(self, path: Path) -> None:
        """Downloads one file that is not mirrored, if it exists."""
        self._prefix.download(self._name(path), path)

    def access(self) -> S3Access:
        return self._prefix.access()

    def add_shared_file(self, path: Path) -> None:
        """Takes charge of a shared file that is in S3."""
        with atomic_write(path, durable=False):
            pass
        self._in_s3[self._name(path)] = _file_version(path)

    def fetch_shared_files(self, paths: Iterable[Path]) -> None:
        """Downloads those of the files that are shared, unless that has been done."""

        def fetch(path: Path) -> None:
            with suppress(FileNotFoundError):  # Whoever reads it reports that.
                if not (empty := path.stat()).st_size and self._prefix.download(self._name(path), path):
                    os.utime(path, (empty.st_mtime, empty.st_mtime))

        if shared := list(filter(is_shared, paths)):
            _for_each(fetch, shared)

    def is_leased(self, folder: Path) -> bool:
        return Lease(self._prefix, self._name(folder)).is_taken()

    def check(self) -> None:
        """Raises OutageError if the lease is lost or uploads keep failing, since further work could not be saved."""
        self._check_leases()
        if len(failures := self._failures) >= _MOST_FAILED_PUSHES:
            raise OutageError(failures[-1])

    @contextmanager
    def holding(self, folder: Path) -> Iterator[None]:
        """Leases a keyspace's state folder, downloads its files, and keeps S3 up to date until the block ends."""
        name, keyspace = self._name(folder), unquote(folder.name)
        lease = Lease(self._prefix, name)
        if not lease.take():
            raise another_run_error(keyspace, self.url)
        try:
            with _repeating(lease.renew, RENEW_SECONDS):
                self._take_over(folder, lease)
                try:
                    with (
                        _repeating(self._push_in_background, _PUSH_SECONDS),
                        _repeating(lambda: self._exchange_live_files(name), RENEW_SECONDS),
                    ):
                        yield
                finally:
                    self._finish(folder)
        finally:
            with suppress(MigrateError):  # it runs out by itself
                lease.release()

    def push(self) -> None:
        """Brings S3 up to date now. Files are uploaded first, then journals, and deletions come last."""
        with self._lock:
            self._check_leases()
            while self._to_remove:
                self._to_remove.pop().unlink(missing_ok=True)
            journals = self._changed_journals()
            here = self._local_files()
            changed = [name for name in here if here[name] != self._in_s3.get(name) and not is_shared(name)]
            _for_each(self.upload, [self._folder / name for name in changed])
            _for_each(lambda name: self._put_journal(name, journals[name]), journals)
            if gone := [name for name in list(self._in_s3) if self._has_gone(name, here)]:
                self._renew_leases()
                _for_each(self._delete, gone)
            self._check_leases()
            self._failures = []

    def upload(self, path: Path) -> None:
        with suppress(FileNotFoundError):
            version = _file_version(path)
            self._send(path)
            self._in_s3[self._name(path)] = version

    def remove(self, path: Path) -> None:
        """Removes the file at the next push. A push that is under way may still upload a journal that lists it."""
        self._to_remove.add(path)

    def _check_leases(self) -> None:
        for lease in list(self._leases.values()):
            lease.check()

    def _renew_leases(self) -> None:
        for lease in list(self._leases.values()):
            lease.renew()

    def _send(self, path: Path) -> None:
        name = self._name(path)
        self._write(name, lambda: self._prefix.upload(name, path))

    def _write(self, name: str, write: Callable[[], None]) -> None:
        """Retries a conditional write. While the lease is held, a conflict can come only from an earlier run's write or
        from a repeat of this one's.
        """
        self._check_leases()
        for _ in range(_MOST_CONFLICTS):
            with suppress(ObjectChangedError):
                if name in self._unconfirmed:
                    self._prefix.age(name)
                    self._renew_leases()
                self._unconfirmed.add(name)
                write()
                self._unconfirmed.discard(name)
                return
        raise OutageError(
            f"Cannot write {self.url}/{name}: something else keeps changing it. Stop that, and run again."
        )

    def _push_in_background(self) -> None:
        try:
            self.push()
        except MigrateError as error:
            self._failures = [*self._failures[-_MOST_FAILED_PUSHES:], str(error)]

    def _put_journal(self, name: str, data: bytes) -> None:
        self._write(name, lambda: self._prefix.put(name, data))
        self._journals[name] = hash(data)

    def _take_over(self, folder: Path, lease: Lease) -> None:
        name = self._name(folder)
        with self._lock:
            for each in (_PROGRESS, _CONTROL):  # a run that died has left them
                self._prefix.age(f"{name}/{each}")
                lease.check()
                self._prefix.delete(f"{name}/{each}")
            if self._prefix.download(f"{name}/{JOURNAL}", folder / JOURNAL):
                _change_etag(folder / JOURNAL)
            self._journals.pop(f"{name}/{JOURNAL}", None)
            self._fetch(name, deep=True)
            for kind in _FETCHED_WITH_JOURNAL:
                self._fetch(kind, deep=True, starting=f"{kind}/{folder.name}.")
            self._leases[name] = lease

    def _finish(self, folder: Path) -> None:
        with self._lock:
            self.push()
            for each in (_PROGRESS, _CONTROL):
                (folder / each).unlink(missing_ok=True)
            del self._leases[self._name(folder)]

    def _exchange_live_files(self, name: str) -> None:
        """Serves `status` and `pace` on other machines. It is separate from `push`, which can take minutes."""
        with suppress(FileNotFoundError):
            self._send(self._folder / name / _PROGRESS)
        self._prefix.download(f"{name}/{_CONTROL}", self._folder / name / _CONTROL)

    def _fetch(self, folder: str, *, deep: bool = False, starting: str = "") -> None:
        def wanted(name: str) -> bool:
            inside = name.startswith(f"{folder}/") if deep else name.rpartition("/")[0] == folder
            return inside and name.startswith(starting) and _is_mirrored(name)

        def fetch(name: str) -> None:
            path = self._folder / name
            if is_shared(name):
                if not path.exists():
                    self.add_shared_file(path)
                    os.utime(path, (there[name], there[name]))
                return
            unchanging = name in self._in_s3 and name.endswith(".parquet") and not name.startswith("differences/")
            unpushed = path.exists() and _file_version(path) != self._in_s3.get(name)
            if not unchanging and not unpushed and self._prefix.download(name, path):
                os.utime(path, (there[name], there[name]))  # `verify` tells by this how stale a scan is
                self._in_s3[name] = _file_version(path)

        there = self._prefix.files(folder, deep=deep)
        for name in [name for name in list(self._in_s3) if wanted(name) and name not in there]:
            (self._folder / name).unlink(missing_ok=True)
            del self._in_s3[name]
        _for_each(fetch, [name for name in there if wanted(name)])

    def _changed_journals(self) -> dict[str, bytes]:
        snapshots = {}
        for name in (f"{folder}/{JOURNAL}" for folder in self._leases):
            if (path := self._folder / name).exists():
                with closing(sqlite3.connect(path, timeout=30)) as journal:
                    data = journal.serialize()
                if hash(data) != self._journals.get(name):
                    snapshots[name] = data
        return snapshots

    def _local_files(self) -> dict[str, _FileVersion]:
        live_files = {f"{folder}/{each}" for folder in self._leases for each in (_PROGRESS, _CONTROL)}
        files = {}
        for folder, _, names in os.walk(self._folder):
            for path in (Path(folder, name) for name in names):
                if _is_mirrored(name := self._name(path)) and name not in live_files:
                    with suppress(FileNotFoundError):
                        files[name] = _file_version(path)
        return files

    def _has_gone(self, name: str, here: dict[str, _FileVersion]) -> bool:
        return name not in here and not (self._folder / name).exists()  # `upload` may have come after the walk

    def _delete(self, name: str) -> None:
        if is_shared(name):
            self._prefix.age(name)  # for its ETag, which never changes
        self._prefix.delete(name)
        del self._in_s3[name]

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._folder))


def _is_mirrored(name: str) -> bool:
    top, *parts = name.split("/")
    if top == "state":
        return not any(part.startswith(_NOT_MIRRORED) or part == LOCK for part in parts[1:]) and ".." not in parts
    if name.startswith(f"{ROLLBACK}/state/"):  # Only a version 1 rollback wrote there, and it is only read.
        return False
    return not any(part.startswith(".") for part in (top, *parts))


def _change_etag(journal: Path) -> None:
    """Adds one to an unused number in SQLite's header. S3 derives the ETag from the content, so it changes too."""
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(journal)) as database:  # `Journal` reports damage
        (runs,) = database.execute("PRAGMA application_id").fetchone()
        database.execute(f"PRAGMA application_id = {runs + 1}")


def _file_version(path: Path) -> _FileVersion:
    found = path.stat()
    return found.st_ino, found.st_size, found.st_mtime_ns


def _for_each(action: Callable[..., None], items: Iterable[object]) -> None:
    """Runs the action on each item, in threads.

    None acts until all have started. The executor does not wait for a thread whose start was interrupted, so its
    upload could land after the lease is given up.
    """
    decided, all_started = threading.Event(), False

    def act(item: object) -> None:
        decided.wait()
        if all_started:
            action(item)

    threads = ThreadPoolExecutor(REQUESTS_AT_ONCE)
    try:
        results = threads.map(act, items)
        all_started = True
        decided.set()
        list(results)
    finally:
        decided.set()
        threads.shutdown(cancel_futures=True)


@contextmanager
def _repeating(action: Callable[[], None], seconds: float) -> Iterator[None]:
    """Calls `action` periodically in a thread. Failures are ignored: the next call or the next `check` deals with
    them."""
    over = threading.Event()

    def repeat() -> None:
        while not over.wait(seconds):
            with suppress(MigrateError, sqlite3.Error):
                action()

    thread = threading.Thread(target=repeat, daemon=True)
    try:
        thread.start()
        yield
    finally:
        over.set()
        if thread.is_alive():
            thread.join()
