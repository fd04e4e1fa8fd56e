"""Work that several callers share goes on when one of them is cancelled, and fails without a stray traceback."""

import asyncio
import gc

import pytest

from migrate.shielding import shielded


def test_work_that_fails_after_its_only_caller_was_cancelled_logs_nothing(caplog):
    async def scenario():
        work = asyncio.get_running_loop().create_future()
        shielded(work).cancel()
        await asyncio.sleep(0)
        work.set_exception(ValueError("too late"))
        await asyncio.sleep(0)

    asyncio.run(scenario())
    gc.collect()
    assert "too late" not in caplog.text


def test_a_caller_that_stays_gets_the_error():
    async def scenario():
        work = asyncio.get_running_loop().create_future()
        leaving, staying = shielded(work), shielded(work)
        leaving.cancel()
        await asyncio.sleep(0)
        work.set_exception(ValueError("refused"))
        await staying

    with pytest.raises(ValueError, match="refused"):
        asyncio.run(scenario())
