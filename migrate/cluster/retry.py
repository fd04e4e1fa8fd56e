"""Which errors from a server are worth retrying, and how long to keep trying."""

import random

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.errors import IncompleteError
from migrate.wire.messages import ErrorCode, RequestError

# Amazon Keyspaces reports a throttled write as a write timeout.
THROTTLES = frozenset({ErrorCode.WRITE_TIMEOUT, ErrorCode.OVERLOADED})
_NOT_READY = THROTTLES | {ErrorCode.UNAVAILABLE, ErrorCode.BOOTSTRAPPING}
_SERVER_FAULTS = frozenset({ErrorCode.SERVER_ERROR, ErrorCode.READ_TIMEOUT})

# These concern the cluster as a whole, and end when it recovers.
_OUTAGES = _NOT_READY | {
    ErrorCode.CONNECTION_LOST,
    ErrorCode.UNPREPARED,
    ErrorCode.CDC_WRITE_FAILURE,  # the node's change log is full until its consumer catches up
}
# These may go away, or may recur for one token range or row however often it is tried.
REQUEST_FAILURES = _SERVER_FAULTS | {ErrorCode.READ_FAILURE, ErrorCode.WRITE_FAILURE}
# These are usually final, but a timeout inside the server's own permission check is also reported as one of them.
_DENIALS = frozenset({ErrorCode.UNAUTHORIZED, ErrorCode.BAD_CREDENTIALS})

# What is retried when rows are read or written.
TRANSIENT = _OUTAGES | REQUEST_FAILURES | _DENIALS
# What is retried for a login, a schema query or DDL. It is less, so that a missing permission is reported at once.
TRANSIENT_FOR_METADATA = _NOT_READY | _SERVER_FAULTS
# These mean that the statement itself is wrong.
INVALID_STATEMENT = frozenset({ErrorCode.SYNTAX_ERROR, ErrorCode.INVALID, ErrorCode.CONFIG_ERROR})

_FAILURE_SECONDS = 30
_DENIAL_SECONDS = 15
_FIRST_BACKOFF, _MAX_BACKOFF = 0.02, 1.0


class PrepareError(RequestError):
    """A statement could not be prepared. It held no row's values, so no row is at fault."""


class ThrottledReadError(RequestError):
    """Amazon Keyspaces throttled a read.

    It reports that as a read timeout, which on Cassandra would call for smaller pages or ranges. So this error has the
    code for an overloaded server instead.
    """


class RangeError(IncompleteError):
    """One token range or list of keys keeps failing. The rest of the pass can go on."""


class UnreadableRowsError(RangeError):
    """A few rows of a token range cannot be read, and all its other rows have been. No other range is in doubt."""


class InvalidRequestError(IncompleteError):
    """The server takes the statement for wrong, or a guardrail forbids it. `reason` has the server's words."""

    reason = ""


class OutageError(IncompleteError):
    """A cluster stays unreachable, or keeps refusing our login. The whole pass must stop."""


class RetryPolicy:
    """Backs off between the retries of one piece of work, and gives up once it has made no progress for too long.

    `what` completes the sentence "Cannot ..." in the final error. An outage is waited out for `seconds`, and other
    errors for less.
    """

    def __init__(self, what: str, seconds: float, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self._what = what
        self._seconds = seconds
        self._attempts = 0
        self._since: dict[frozenset[ErrorCode], float] = {}

    @property
    def failure_seconds(self) -> float:
        """For how long one of the REQUEST_FAILURES is retried."""
        return min(_FAILURE_SECONDS, self._seconds)

    def progressed(self) -> None:
        """Report a success, so that the time allowed for retries starts again."""
        self._since.clear()
        self._attempts = min(self._attempts, 3)

    async def wait(self, error: RequestError) -> None:
        """Sleep before the next attempt, or raise if there should be none."""
        error_type: type[IncompleteError]
        if error.code in _OUTAGES:
            kind, seconds, error_type = _OUTAGES, self._seconds, OutageError
            self._since.pop(REQUEST_FAILURES, None)  # a node that is on its way down or up also fails requests
            advice = "Bring back the nodes or replicas that are down, or add capacity (`check` tests them)"
            if isinstance(error, ThrottledReadError):
                advice = "Raise the table's read capacity, or find what else is using it up"
        elif error.code in _DENIALS:
            kind, seconds, error_type = _DENIALS, _DENIAL_SECONDS, OutageError
            advice = (
                "Renew the credentials or grant the permission. On Cassandra, that is `GRANT SELECT ON KEYSPACE name "
                "TO role`, and `GRANT MODIFY` to write. For Keyspaces, `check` prints the IAM policy"
            )
        elif error.code in REQUEST_FAILURES:
            kind, seconds, error_type = REQUEST_FAILURES, _FAILURE_SECONDS, RangeError
            advice = "The server's log has the cause, which is often too many tombstones"
        else:
            final = InvalidRequestError(f"Cannot {self._what}: {error}")
            final.reason = error.message.rstrip(".")
            raise final if error.code == ErrorCode.INVALID else IncompleteError(str(final))
        waited = self._clock.monotonic() - self._since.setdefault(kind, self._clock.monotonic())
        if waited > min(seconds, self._seconds):
            raise error_type(
                f"Cannot {self._what}, after {waited:.0f} s of trying: {error.message.rstrip('.')}. {advice}."
            )
        await self.back_off()

    async def back_off(self) -> None:
        """Sleep before the next attempt, for longer each time."""
        self._attempts += 1
        await self._clock.async_sleep(
            random.uniform(0.5, 1) * min(_FIRST_BACKOFF * 2 ** min(self._attempts, 10), _MAX_BACKOFF)
        )
