"""What was written lately, so that a change which each replica reports at another moment is written only once."""

import time
from itertools import repeat

import numpy as np
import pyarrow as pa

# The hash of a row's values, followed by its expiries if it has any.
Signature = int | tuple[int, ...]
ABSENT: Signature = 0

_SECONDS, _MOST_KEYS = 15, 200_000  # of one generation; two are kept
_READ_ERROR_SECONDS = 2


def signatures(fingerprints: pa.Table) -> list[Signature]:
    found: list[Signature] = fingerprints["hash"].to_numpy().tolist()
    timed = fingerprints.select(["hash", "expiries", "hidden_expiries"])
    rows = np.flatnonzero(timed["expiries"].is_valid().to_numpy() | timed["hidden_expiries"].is_valid().to_numpy())
    if len(rows):
        columns = (column.to_pylist() for column in timed.take(rows).columns)
        for row, hash, shown, hidden in zip(rows.tolist(), *columns, strict=True):
            found[row] = (hash, *(shown or ()), 0, *(hidden or ()))
    return found


def are_alike(one: Signature | None, other: Signature) -> bool:
    if not (isinstance(one, tuple) and isinstance(other, tuple)):
        return one == other
    if one[0] != other[0] or len(one) != len(other):
        return False
    return all(abs(a - b) <= _READ_ERROR_SECONDS for a, b in zip(one, other, strict=True))


class RecentWrites:
    """The signature of the last write to each key of the target, for a short while."""

    def __init__(self) -> None:
        self._newer: dict[bytes, Signature] = {}
        self._older: dict[bytes, Signature] = {}
        self._begun_at = time.monotonic()

    def get(self, keys: list[bytes]) -> list[Signature | None]:
        if (age := time.monotonic() - self._begun_at) > _SECONDS or len(self._newer) > _MOST_KEYS:
            self._older, self._newer = self._newer if age < 2 * _SECONDS else {}, {}
            self._begun_at = time.monotonic()
        return list(map(self._newer.get, keys, map(self._older.get, keys) if self._older else repeat(None)))

    def forget(self, keys: list[bytes]) -> None:
        """Call this before a write, which may fail half-way."""
        for generation in (self._newer, self._older):
            for key in generation.keys() & keys:
                del generation[key]

    def remember(self, keys: list[bytes], written: list[Signature]) -> None:
        self._newer.update(zip(keys, written, strict=True))
