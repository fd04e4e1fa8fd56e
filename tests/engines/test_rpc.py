"""Calls between a coordinator and a worker, over a socket pair and on a fake clock."""

import asyncio
import gc
import socket
from pathlib import Path

import pytest
from cassandra.protocol import UnavailableErrorMessage

from migrate.aws.streams import Failure, StreamError
from migrate.cluster.channel import RefusedError
from migrate.engines import protocol, worker
from migrate.engines.api import Worker
from migrate.engines.protocol import WorkerConfig
from migrate.engines.rpc import PeerLostError, Procedure, RpcConnection
from migrate.errors import InputError, MigrateError
from migrate.state.files import StoredFileError
from migrate.steps.shared.startup import AlteredError
from migrate.steps.shared.unfollowed_changes import UnfollowedChangeError
from tests.support.clock import FakeClock

DIVIDE = Procedure[[int, int], float]("divide")
WAIT = Procedure[[], None]("wait")


async def divide(dividend, divisor):
    if dividend < 0:
        raise InputError("Give a positive number.")
    return dividend / divisor


async def never(*_):
    await asyncio.Future()


def run_connected(scenario, clock=None):
    """Run `scenario` with the two ends of a connection. The second answers DIVIDE, and the first never answers WAIT."""
    clock = clock or FakeClock()

    async def main():
        caller, callee = ends = [await RpcConnection.over(each, clock) for each in socket.socketpair()]
        callee.handle(DIVIDE, divide)
        caller.handle(WAIT, never)
        serving = [asyncio.create_task(end.serve()) for end in ends]
        try:
            return await asyncio.wait_for(scenario(caller, callee), 60)
        finally:
            caller.close()
            await asyncio.gather(*serving)

    return clock.run(main())


def test_a_call_returns_the_result_or_raises_the_error():
    async def scenario(caller, _):
        with pytest.raises(InputError, match="positive"):
            await caller.call(DIVIDE, -1, 2)
        with pytest.raises(RuntimeError, match="ZeroDivisionError") as unexpected:
            await caller.call(DIVIDE, 1, 0)
        assert "in divide" in unexpected.value.__notes__[0]
        assert await caller.call(DIVIDE, 1, 2) == 0.5

    run_connected(scenario)


def test_an_error_in_a_notification_is_raised_by_the_calls_of_the_end_that_ran_it():
    async def scenario(caller, callee):
        caller.notify(DIVIDE, 1, 0)
        for _ in range(2):  # one that is under way, and a later one
            with pytest.raises(RuntimeError, match="ZeroDivisionError"):
                await callee.call(WAIT)
        with pytest.raises(PeerLostError):
            await caller.call(DIVIDE, 1, 2)

    run_connected(scenario)


def test_a_reply_that_is_read_after_the_lease_has_ended_is_not_delivered():
    clock = FakeClock()

    async def scenario(caller, callee):
        async def slow_divide(*numbers):
            clock.advance(16)  # as if the caller had been frozen since it asked
            return await divide(*numbers)

        caller.expires_at = 15
        callee.handle(DIVIDE, slow_divide)
        with pytest.raises(PeerLostError):
            await caller.call(DIVIDE, 1, 2)

    run_connected(scenario, clock)


def test_a_worker_that_hears_nothing_disconnects_when_its_lease_ends():
    clock = FakeClock()

    async def renew_for_ten_seconds():
        return {} if clock.elapsed < 10 else await never()

    async def scenario():
        ours, theirs = [await RpcConnection.over(each, clock) for each in socket.socketpair()]
        ours.handle(protocol.RENEW_LEASE, renew_for_ten_seconds)
        ours.handle(protocol.NEXT_UNIT, never)
        ours.handle(protocol.HEARTBEAT, never)
        ours.notify(protocol.RUN_PASS, WorkerConfig(None, 1, lease_seconds=15))
        await asyncio.wait_for(asyncio.gather(ours.serve(), worker.serve(theirs, clock)), 60)

    clock.run(scenario())
    assert clock.elapsed == pytest.approx(9 + 15)  # it asks every 1.5 s, so the last answer was at 9 s


@pytest.mark.parametrize(
    "error",
    [
        RefusedError("The source answered: no quorum", UnavailableErrorMessage(0x1000, "no quorum", {})),
        StoredFileError(Path("state/a.parquet"), "is damaged."),
        StreamError(next(iter(Failure)), "The stream is gone."),
        AlteredError({"shop.orders": "It has a new column."}),
        UnfollowedChangeError("The key has changed.", ["shop.orders"]),
    ],
    ids=lambda error: type(error).__name__,
)
def test_an_error_that_holds_more_than_a_message_arrives_with_its_words_and_exit_code(error):
    async def fail(*_):
        raise error

    async def scenario(caller, callee):
        callee.handle(DIVIDE, fail)
        with pytest.raises(MigrateError) as raised:
            await caller.call(DIVIDE, 1, 2)
        assert (str(raised.value), raised.value.exit_code) == (str(error), error.exit_code)
        assert isinstance(error, RefusedError) or (type(raised.value), vars(raised.value)) == (type(error), vars(error))

    run_connected(scenario)


def test_a_read_that_is_cancelled_before_the_connection_ends_logs_nothing(caplog):
    async def scenario(caller, callee):
        async def read():
            async with Worker(caller, WorkerConfig(None, 1)).reading(1, source=True):
                pytest.fail("The read was given no turn.")

        callee.handle(protocol.BEGIN_READ, never)
        reading = asyncio.create_task(read())
        await caller.call(DIVIDE, 1, 2)
        reading.cancel()
        await asyncio.wait([reading])
        assert reading.cancelled()
        caller.close()
        await asyncio.sleep(1)

    run_connected(scenario)
    gc.collect()
    assert not caplog.text
