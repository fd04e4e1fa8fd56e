"""An index from keys to numbers, in which workers look up what the fingerprints in the coordinator's folder say.

An entry is eight bytes: half of a key's hash, and a number. So a lookup can also return another key's numbers, and the
index may only be used to save work. It is built at the first lookup, in a temporary file that has no name.
"""

import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from migrate.cql.cells import positions
from migrate.cql.kernels import Hashes, Ints
from migrate.state.files import disk_error

LARGEST_NUMBER = 2**32 - 1
_NUMBER = np.uint64(LARGEST_NUMBER)

Entries = Iterable[tuple[Hashes, Ints]]  # hashes of keys, and a number for each; a key may come several times


class KeyNumbers:
    """Threads may share it."""

    def __init__(self, folder: Path, entries: Callable[[], Entries]) -> None:
        self._folder, self._entries = folder, entries
        self._sorted: Hashes | None = None
        self._lock = threading.Lock()

    def look_up(self, hashes: Hashes) -> tuple[Ints, Ints]:
        """Return how many numbers each key has, and all of those: key after key, and rising for each."""
        with self._lock:
            if self._sorted is None:
                self._sorted = self._build()
        first = np.searchsorted(self._sorted, hashes & ~_NUMBER)
        counts = np.searchsorted(self._sorted, hashes | _NUMBER, "right") - first
        return counts, (self._sorted[np.repeat(first, counts) + positions(counts)] & _NUMBER).astype(np.int64)

    def _build(self) -> Hashes:
        try:
            with TemporaryFile(dir=self._folder) as file:
                for hashes, numbers in self._entries():
                    file.write(np.unique(hashes & ~_NUMBER | numbers.astype(np.uint64)).tobytes())
                file.flush()
                entries = np.asarray(np.memmap(file, np.uint64)) if file.tell() else np.zeros(0, np.uint64)
        except OSError as error:
            raise disk_error(self._folder, error) from error
        entries.sort()
        return entries
