import pytest

from migrate.cluster.retry import OutageError, RangeError, RetryPolicy
from migrate.errors import IncompleteError
from migrate.wire.messages import ErrorCode, RequestError
from tests.support.clock import FakeClock


async def keep_failing(retries, code, times=10_000):
    for _ in range(times):
        await retries.wait(RequestError(code, "No."))


@pytest.mark.parametrize(
    ("code", "seconds", "final_error"),
    [
        (ErrorCode.UNAVAILABLE, 300, OutageError),
        (ErrorCode.READ_FAILURE, 30, RangeError),
        (ErrorCode.UNAUTHORIZED, 15, OutageError),
        (ErrorCode.SYNTAX_ERROR, 0, IncompleteError),
    ],
)
def test_each_kind_of_error_is_retried_for_its_own_time(code, seconds, final_error):
    clock = FakeClock()
    with pytest.raises(IncompleteError, match="Cannot read t") as caught:
        clock.run(keep_failing(RetryPolicy("read t", 300, clock), code))
    assert caught.type is final_error
    assert seconds <= clock.elapsed <= seconds + 1


def test_a_lasting_denial_gives_the_grant_to_run():
    clock = FakeClock()
    with pytest.raises(OutageError, match="On Cassandra, that is `GRANT SELECT ON KEYSPACE"):
        clock.run(keep_failing(RetryPolicy("read t", 300, clock), ErrorCode.UNAUTHORIZED))


def test_progress_starts_the_time_again():
    clock = FakeClock()
    retries = RetryPolicy("read t", 30, clock)
    for _ in range(10):
        clock.run(keep_failing(retries, ErrorCode.OVERLOADED, times=20))
        retries.progressed()
    assert clock.elapsed > 60 and max(clock.sleeps) <= 1
