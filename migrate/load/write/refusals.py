"""Deciding when the target's refusal of a write is final.

For a while after DDL, some hosts of Amazon Keyspaces can answer Invalid to a write that is fine. The error's code does
not tell that from a bad row, so only time can.
"""

import math

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.cluster.retry import PrepareError
from migrate.errors import IncompleteError
from migrate.wire.messages import RequestError

_TRIES = 3
_KEYSPACES_SECONDS, _CASSANDRA_SECONDS = 20, 2
_FAILURE_SECONDS = 20
_SHARE_OF_RETRY_SECONDS = 2 / 3  # so that a bad row is rejected before its retries are taken for an outage
_QUIET_SECONDS = 120  # a refusal after this long without any starts the wait again
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.02, 1


class Refusals:
    """The refusals that one worker has had from one table.

    They are retried until some seconds after the first, and from then on only twice each. So a table with many bad
    rows costs that wait once, and not for every page.
    """

    def __init__(self, label: str, retry_seconds: float, *, managed: bool, clock: Clock = SYSTEM_CLOCK) -> None:
        self.clock = clock
        # How long one row may fail with a server's error, while others succeed, before it is rejected.
        self.failure_seconds = min(_FAILURE_SECONDS, _SHARE_OF_RETRY_SECONDS * retry_seconds)
        self._label = label
        self._seconds = min(_KEYSPACES_SECONDS if managed else _CASSANDRA_SECONDS, retry_seconds)
        self._first_at = self._last_at = -math.inf

    def table_changed(self) -> None:
        """Note that the toolkit has altered the table, so that the next refusal is waited out in full."""
        self._last_at = -math.inf

    def is_final(self, error: RequestError, tries: int) -> bool:
        """Return whether to reject a row that has now been refused this many times.

        A statement that cannot be prepared is no row's fault, so for that an IncompleteError is raised instead.
        """
        now = self.clock.monotonic()
        if now - self._last_at > _QUIET_SECONDS:
            self._first_at = now
        self._last_at = now
        if tries < _TRIES or now - self._first_at < self._seconds:
            return False
        if isinstance(error, PrepareError):
            raise IncompleteError(
                f"Cannot write to {self._label}, which refuses to prepare the statement: {error.message.rstrip('.')}. "
                "No row was rejected for that. Run `check`, correct the table, and run this command again."
            )
        return True

    async def pause(self, tries: int) -> None:
        """Wait before a row that has been refused this many times is sent again."""
        await self.clock.async_sleep(min(_SHORTEST_PAUSE * 2 ** min(tries - 1, 10), _LONGEST_PAUSE))
