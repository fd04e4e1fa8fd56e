"""Adds up traffic by the second, in memory that does not grow with the number of requests."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from migrate.assess.traffic.summary import Moment
from migrate.cql.kernels import Hashes, Ints, Times
from migrate.querylog.statements import groups

_LATE_SECONDS = 15  # A request is logged when it is answered, and by then Cassandra would have timed it out.
_MOST_OPEN = 200_000  # sums of one key in one second; beyond it the smallest are dropped
_KEYS_A_GROUP = 20
_PAGE_SECONDS = 600
_MOMENTS = 120


class Peak(NamedTuple):
    amount: float
    second: int
    key: int


class BusiestSeconds:
    """Finds the busiest second of the busiest keys in each group. A group is a small number, and a key is a hash."""

    def __init__(self) -> None:
        self._open: list[tuple[Ints, Ints, Hashes, Times]] = []
        self._count = 0
        self._peaks: dict[int, dict[int, Peak]] = defaultdict(dict)

    def add(self, group: int, seconds: Ints, keys: Hashes, amounts: Times) -> None:
        self._open.append((np.full(len(seconds), group), seconds, keys, amounts))
        self._count += len(seconds) + 20  # an array costs memory however short it is

    def advance(self, second: int) -> None:
        """Say that the requests to come are from this second on, so that earlier sums can be closed."""
        if self._count > 2 * _MOST_OPEN:
            self._settle(second - _LATE_SECONDS)

    def peaks(self) -> dict[int, list[Peak]]:
        """Return each group's peaks, the highest first."""
        self._settle(0)
        return {group: sorted(own.values(), reverse=True) for group, own in self._peaks.items()}

    def _settle(self, closed_before: int) -> None:
        if not self._open:
            return
        owners, seconds, keys, amounts = (np.concatenate(column) for column in zip(*self._open, strict=True))
        cells = keys + (seconds * 2**24 + owners).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        _, first, inverse = np.unique(cells, return_index=True, return_inverse=True)
        owners, seconds, keys, sums = owners[first], seconds[first], keys[first], np.bincount(inverse, amounts)
        for group, rows in groups(owners):
            own, rows = self._peaks[group], rows[np.argsort(-sums[rows])]
            best = np.sort(np.unique(keys[rows], return_index=True)[1])[:_KEYS_A_GROUP]
            for row in rows[best]:
                peak = Peak(float(sums[row]), int(seconds[row]), int(keys[row]))
                own[peak.key] = max(peak, own.get(peak.key, peak))
            self._peaks[group] = {each.key: each for each in sorted(own.values(), reverse=True)[:_KEYS_A_GROUP]}
        kept = np.flatnonzero(seconds >= closed_before)
        if len(kept) > _MOST_OPEN:
            kept = kept[np.lexsort((seconds[kept], sums[kept]))[-_MOST_OPEN:]]
        self._open, self._count = [(owners[kept], seconds[kept], keys[kept], sums[kept].astype(float))], len(kept)


class Timeline:
    """The requests, write units and read units in each second.

    A pause of over ten minutes is taken for a time when the log was off, and is left out.
    """

    def __init__(self) -> None:
        self._pages: dict[int, Times] = defaultdict(lambda: np.zeros((3, _PAGE_SECONDS)))
        self._first_ms, self._last_ms = 2**62, 0

    def add(self, times: Ints, *amounts: Times) -> None:
        self._first_ms, self._last_ms = int(times.min(initial=self._first_ms)), int(times.max(initial=self._last_ms))
        pages, places = np.divmod(times // 1000, _PAGE_SECONDS)
        for page, rows in groups(pages):
            self._pages[page] += [np.bincount(places[rows], each[rows], _PAGE_SECONDS) for each in amounts]

    def finish(self, scale: float) -> tuple[float, list[Moment]]:
        """Return for how many seconds the log was on, which is at least one, and its rates times `scale`."""
        if not self._pages:
            return 1, []
        pages = sorted(self._pages)
        seconds = (np.array(pages)[:, None] * _PAGE_SECONDS + np.arange(_PAGE_SECONDS)).ravel()
        amounts = np.concatenate([self._pages[page] for page in pages], axis=1) * scale
        busy = np.flatnonzero(amounts[0])
        stretches = np.split(busy, np.flatnonzero(np.diff(seconds[busy]) > _PAGE_SECONDS) + 1)
        on = np.concatenate([np.arange(each[0], each[-1] + 1) for each in stretches])
        length = -(-len(on) // _MOMENTS)  # the same for all, since a chart draws them equally wide
        moments = [
            Moment(int(seconds[part[0]]), *((float(each.mean()), float(each.max())) for each in amounts[:, part]))
            for part in np.split(on, range(length, len(on), length))
        ]
        unused = (self._first_ms % 1000 + 1000 - self._last_ms % 1000) / 1000  # of the first and the last second
        return max(len(on) - unused, 1), moments
