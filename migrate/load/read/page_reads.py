"""Reading one page of a scan: within the limits, from a replica, and with retries and smaller pages after a failure."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from migrate import clock
from migrate.cluster.placement import Owners
from migrate.cluster.retry import REQUEST_FAILURES, RetryPolicy
from migrate.load.read.reader import PageSize, TableReader
from migrate.wire.frames import Consistency
from migrate.wire.messages import ErrorCode, PageTooLargeError, ReadRequest, RequestError, Rows

_LARGEST_PAGE_BYTES = 8 * 2**20
_SLOW_SECONDS = 1  # a source that takes this long over a page gets as long again to rest
_SHRINK_ON = REQUEST_FAILURES | {ErrorCode.CONNECTION_LOST}
# A replica that refuses a read, as it does at too many tombstones, will do so again. A timeout may be chance.
_ATTEMPTS_AT_TIMEOUT = 3
_SHRINK_AT_REFUSAL = 16
_LAST_REFUSAL_SECONDS = 3  # for which a refused read is repeated when nothing else is left to try


class PieceError(Exception):
    """Even a page of one row keeps failing, so the fault lies in what the query covers."""


@dataclass(frozen=True)
class PageRead:
    rows: Rows
    read_at: float
    agreed: bool  # whether it was read from every replica
    shrunk: bool  # whether a larger page failed first


class PageReader:
    """Reads pages of one table. Several scans may use it at once, and share what it learns about the size of a page."""

    def __init__(self, reader: TableReader, size: PageSize) -> None:
        self.reader, self.size = reader, size
        self._least_attempts = 1  # grows when failures turn out to pass by themselves
        self._unused_rows = 0  # rows that `source_limits` has allowed, and that short pages did not hold

    async def read(
        self, cql: str, read: ReadRequest, owners: Owners | None, place: str, can_cut: Callable[[], bool]
    ) -> PageRead:
        """Read at most `read.page_size` rows. `place` tells the user where, and without `can_cut` we try for longer.

        The read keeps its slot while it waits to retry, so a struggling cluster sees fewer scans at once.
        """
        reader, side = self.reader, self.reader.side
        retries = RetryPolicy(f"read {side.label}{place}", reader.worker.config.retry_seconds)
        allowed = size = min(read.page_size, self.size.affordable)
        unused, self._unused_rows = self._unused_rows, 0
        failures, smallest_failures, failing_since = 0, 0, math.inf
        async with reader.worker.reading(max(allowed - unused, 1), source=side.is_source, is_page=True):
            allowed = size = min(size, self.size.affordable)  # the limit may have been lowered meanwhile
            while True:
                read_at, size = clock.now(), min(size, self.size.rows)
                most_bytes = _LARGEST_PAGE_BYTES if size > 1 else math.inf
                read = replace(read, page_size=size, most_bytes=most_bytes, consistency=reader.scan_level)
                try:
                    rows = await reader.pool.read(cql, read, owners)
                    break
                except PageTooLargeError as large:  # large rows have followed small ones
                    self.size.shrink(size * _LARGEST_PAGE_BYTES // 2 // large.size)
                    continue
                except RequestError as failure:
                    error, owners = failure, None  # any other node may do better
                if read.consistency is Consistency.ALL:  # ALL only saves a later read, so it is not retried
                    reader.all_replicas_failed()
                    continue
                if not (reader.can_split and (error.code in REQUEST_FAILURES or error.overdue)):
                    if error.code in _SHRINK_ON:
                        self.size.shrink(size // 2)
                    await retries.wait(error)
                    continue
                failures += 1
                refused = error.code == ErrorCode.READ_FAILURE
                if size > 1:
                    self.size.shrink(size // (_SHRINK_AT_REFUSAL if refused else 2**failures))
                else:
                    smallest_failures, failing_since = smallest_failures + 1, min(failing_since, time.monotonic())
                    tried = smallest_failures >= max(self._least_attempts, 1 if refused else _ATTEMPTS_AT_TIMEOUT)
                    patience = _LAST_REFUSAL_SECONDS if refused else retries.failure_seconds
                    if tried and (time.monotonic() - failing_since > patience or can_cut()):
                        raise PieceError(error.message.rstrip("."))
                await retries.back_off()
            if smallest_failures:
                self.doubt_failures(smallest_failures)
            self._unused_rows = max(allowed - rows.count, 0)
            if side.is_source and (took := clock.now() - read_at) > _SLOW_SECONDS:
                await asyncio.sleep(took)
        return PageRead(rows, read_at, read.consistency is Consistency.ALL, shrunk=failures > 0)

    def doubt_failures(self, count: int) -> None:
        """Note that a read can fail this many times by chance, so that such failures do not lead to ever more cuts."""
        self._least_attempts = max(self._least_attempts, min(count + 1, 2 * _ATTEMPTS_AT_TIMEOUT))
