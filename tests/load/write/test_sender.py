"""The TTL with which a statement is sent, when its expiry has passed on the way."""

import asyncio
from contextlib import nullcontext
from unittest.mock import AsyncMock, Mock

import numpy as np
import pytest

from migrate import clock
from migrate.load.statements import Templates
from migrate.load.write.delivery import Delivery, WriteResult
from migrate.load.write.sender import Sender
from migrate.load.write.stages import Stager
from tests.support.batches import NOW, Expiring, batch, row, table_part

PART = table_part("k int PRIMARY KEY, a int")


@pytest.mark.parametrize(("replaces", "sent", "expired"), [(False, [95], {0, 1}), (True, [1, 95], {0})])
def test_a_value_that_expires_on_its_way_is_sent_only_if_it_may_replace_another(monkeypatch, replaces, sent, expired):
    monkeypatch.setattr(clock, "now", lambda: NOW + 5)
    worker = Mock(waiting=nullcontext, afford_writes=AsyncMock(), acquire_write_units=AsyncMock(return_value=10))
    worker.config.retry_seconds = 120
    execute = worker.pool().execute = AsyncMock(return_value={})
    target = Mock(**{"cluster_info.capabilities": Mock(limited=False, writes_per_request=1)})
    sender, result = Sender(worker, target, "ks.t"), WriteResult()
    monkeypatch.setattr(sender, "retry_policy", Mock())
    rows = batch(PART, *(row(key, Expiring(1, seconds)) for key, seconds in enumerate((-60, 2, 100))))
    stages = Stager(Templates(PART, True), None).stages(rows, rows.values.present)
    asyncio.run(Delivery(sender, rows, stages, np.ones(3, np.int64), result, NOW).run(suspect=replaces))
    assert [ttl for call in execute.call_args_list for ttl in call.args[0].ttls] == sent
    assert result.expired == expired
