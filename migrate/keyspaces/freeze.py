"""Lower bounds on the write freeze: the time for which the application must stop writing during the cut-over.

Unless the tables are followed, it lasts while both sides are read in full, so the limits on reading decide its length.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from migrate.keyspaces.quotas import DEFAULT_QUOTAS

# About the most that one worker reads in a second of CPU time, start-up apart, in the benchmarks of narrow and of large
# rows on a fast machine.
WORKER_ROWS_PER_SECOND = 750_000
WORKER_BYTES_PER_SECOND = 350_000_000
QUIET_SECONDS = 1  # without a write, which every go needs: a quick check could otherwise fit between two writes


class ScanSize(NamedTuple):
    """The size of one full scan of a table."""

    rows: float
    read_units: float  # on Amazon Keyspaces
    read_capacity: float = DEFAULT_QUOTAS.table_read_units  # read units a second that the table can serve


def source_scan_seconds(tables: Sequence[ScanSize], rows_per_second: float | None) -> float:
    """Return how long a scan of the source takes under the playbook's `rows_per_second`."""
    return sum(table.rows for table in tables) / (rows_per_second or math.inf)


def target_scan_seconds(tables: Sequence[ScanSize], read_units: float | None) -> float:
    """Return how long a scan of the target takes. `read_units` is the playbook's limit per second over all tables."""
    slowest_table = max((table.read_units / table.read_capacity for table in tables), default=0)
    return max(slowest_table, sum(table.read_units for table in tables) / (read_units or math.inf))


def client_scan_seconds(rows: float, size: float, workers: int) -> float:
    """Return the least time in which the toolkit's workers can read `rows` rows that total `size` bytes."""
    return max(rows / WORKER_ROWS_PER_SECOND, size / WORKER_BYTES_PER_SECOND) / workers


def freeze_seconds(source_scan: float, target_scan: float, *, needs_extra_scan: bool) -> float:
    """Add up the scans of a freeze.

    The last `sync` reads the source, and then `cutover` reads both sides at once. A source older than 4.0 does not
    report how many writes it took, so it is read once more to show that nothing changed.
    """
    return source_scan + max(source_scan, target_scan) + needs_extra_scan * source_scan


def followed_freeze_seconds(feed_delay: float, drain: float, checks: float) -> float:
    """Add up the freeze of tables that are followed, which does not depend on their size.

    The feed has to report the last write, and then a quiet second. The waiting keys are written and read back
    meanwhile, in `drain` seconds. `checks` is the time of the queries about both clusters' tables and nodes.
    """
    return 2 * feed_delay + max(QUIET_SECONDS, drain) + checks
