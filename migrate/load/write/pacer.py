"""Keeping the writes to each partition under the 1,000 write units a second that Keyspaces allows it."""

import numpy as np

from migrate.cql.cells import offsets
from migrate.cql.kernels import Hashes, Ints, Times
from migrate.keyspaces import limits

UNITS_PER_SECOND = 0.97 * limits.PARTITION_WRITE_UNITS
_BURST_SECONDS = 0.25
_LONG_SECONDS, _MOST_WATCHED = 1, 1000


class PartitionPacer:
    """Schedules writes by partition. One worker scans each range, so its pacer sees all of a partition's writes."""

    def __init__(self) -> None:
        self._busy_until: dict[int, float] = {}  # partitions that are not free yet, and when they will be
        self._waited: dict[int, float] = {}  # in the order of their last waits

    def schedule(self, partitions: Hashes, units: Ints, now: float) -> Times:
        """Return the earliest time for each write. Sending in the order of those times interleaves the partitions."""
        idle = now - _BURST_SECONDS
        self._busy_until = {partition: until for partition, until in self._busy_until.items() if until > idle}
        order = np.argsort(partitions, kind="stable")
        ids, firsts, counts = np.unique(partitions[order], return_index=True, return_counts=True)
        begins = np.full(len(ids), idle)
        for index in np.flatnonzero(np.isin(ids, np.fromiter(self._busy_until, np.uint64))):
            begins[index] = self._busy_until[int(ids[index])]
        seconds = offsets(units[order]) / UNITS_PER_SECOND
        ends = begins + seconds[firsts + counts] - seconds[firsts]
        busy = ends > idle + _BURST_SECONDS / 25
        self._busy_until.update(zip(ids[busy].tolist(), ends[busy].tolist(), strict=True))
        due = np.empty(len(units))
        due[order] = seconds[:-1] + np.repeat(begins - seconds[firsts], counts)
        return due

    def has_held_long(self, partition: int, wait: float) -> bool:
        """Add up a partition's waits. Each can be short, if its rows come in small pages."""
        waited = self._waited[partition] = self._waited.pop(partition, 0) + wait
        if len(self._waited) > _MOST_WATCHED:
            del self._waited[next(iter(self._waited))]
        return waited > _LONG_SECONDS
