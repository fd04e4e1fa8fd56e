"""The retries of a batch's statements, against a sender whose answers the test decides."""

import asyncio
from collections import Counter
from contextlib import nullcontext
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import AsyncMock

import numpy as np
import pytest

from migrate.cluster.retry import PrepareError
from migrate.errors import IncompleteError
from migrate.load.statements import Templates
from migrate.load.write.delivery import Delivery, WriteResult
from migrate.load.write.refusals import Refusals
from migrate.load.write.sender import SendResult
from migrate.load.write.stages import Stager
from migrate.wire.messages import ErrorCode, RequestError
from tests.support.batches import NOW, Expiring, batch, row, table_part
from tests.support.clock import FakeClock

PLAIN = table_part("k int PRIMARY KEY, a int, b int")
LIST = table_part("k int PRIMARY KEY, l list<int>")
EXPIRED, LATE = "expired", "late"


class Write(NamedTuple):
    key: int
    verb: str
    microseconds: int  # by which its timestamp is later than the first try's
    batched: bool
    seconds: float  # when it was sent


class GaveUpError(Exception):
    pass


class ScriptedSender:
    """`answer` gets each write and the number of earlier ones to its row. It returns None for success."""

    def __init__(self, answer, writes_per_request):
        self.writes, self.accepted = [], 0
        self.worker = SimpleNamespace(waiting=nullcontext, afford_writes=AsyncMock())
        self.clock = FakeClock()
        self.refusals = Refusals("ks.t", 120, managed=True, clock=self.clock)
        capabilities = SimpleNamespace(writes_per_request=writes_per_request)
        self.target = SimpleNamespace(cluster_info=SimpleNamespace(capabilities=capabilities))
        self._answer, self._tries, self._waits = answer, Counter(), 0

    def retry_policy(self):
        return self

    def progressed(self):
        self._waits = 0

    async def wait(self, error):
        self.clock.advance(0.3)
        self._waits += 1
        if self._waits > 100:
            raise GaveUpError

    async def send(self, bound, expiries, units, partitions, *, read_at, batched, expired_before):
        result = SendResult()
        for at in range(len(bound)):
            key, verb = int.from_bytes(bound.cells.value(at, 0)), bound.statements[bound.which[at]].cql.split()[0]
            self.writes.append(
                write := Write(key, verb, bound.timestamps[at] - NOW * 10**6, batched, self.clock.elapsed)
            )
            answer = self._answer(write, self._tries[key])
            self._tries[key] += 1
            if answer in (EXPIRED, LATE):
                getattr(result, answer).append(at)
            elif isinstance(answer, RequestError):
                result.errors[at] = answer
            elif answer is not None:
                result.errors[at] = RequestError(answer, "the target's answer")
            self.accepted += answer in (None, LATE)
        return result

    def verbs(self, key):
        return [write.verb for write in self.writes if write.key == key]


def deliver(part, rows, answer, *, suspect=False, writes_per_request=1):
    rows, sender, result = batch(part, *rows), ScriptedSender(answer, writes_per_request), WriteResult()
    stages = Stager(Templates(part), None).stages(rows, rows.values.present)
    asyncio.run(Delivery(sender, rows, stages, np.ones(len(rows), np.int64), result, NOW).run(suspect=suspect))
    return sender, result


def two_statement_rows(count):
    return [row(key, Expiring(1, 900), Expiring(2, 50)) for key in range(count)]


def plain_rows(count):
    return [row(key, 1, 2) for key in range(count)]


def test_a_row_goes_on_from_the_statement_that_failed():
    sender, result = deliver(
        PLAIN, two_statement_rows(2), lambda write, n: ErrorCode.WRITE_TIMEOUT if (write.key, n) == (1, 1) else None
    )
    assert (sender.verbs(0), sender.verbs(1)) == (["INSERT", "UPDATE"], ["INSERT", "UPDATE", "UPDATE"])
    assert not result.rejected and not result.expired


def test_after_a_failed_list_append_the_row_starts_over_with_a_later_timestamp():
    rows = [row(0, Expiring([5, 6], [50, 900]))]
    sender, result = deliver(LIST, rows, lambda _, n: ErrorCode.WRITE_TIMEOUT if n == 2 else None)
    assert sender.verbs(0) == ["INSERT", "UPDATE", "UPDATE"] * 2
    assert [write.microseconds for write in sender.writes] == [0, 0, 0, 1, 1, 1]
    assert not result.rejected


def test_a_refused_row_is_rejected_in_the_end_and_gets_no_further_statement():
    sender, result = deliver(PLAIN, two_statement_rows(2), lambda write, _: ErrorCode.INVALID if write.key else None)
    assert result.rejected == {1: "the target refused it: the target's answer"}
    assert (sender.verbs(0), set(sender.verbs(1))) == (["INSERT", "UPDATE"], {"INSERT"})


@pytest.mark.parametrize("suspect", [False, True])
@pytest.mark.parametrize("code", [ErrorCode.INVALID, ErrorCode.SERVER_ERROR])
def test_errors_that_last_fifteen_seconds_reject_no_row(code, suspect):
    _, result = deliver(
        PLAIN, plain_rows(2), lambda write, _: code if write.key and write.seconds < 15 else None, suspect=suspect
    )
    assert not result.rejected


@pytest.mark.parametrize(("code", "end"), [(ErrorCode.INVALID, IncompleteError), (ErrorCode.SERVER_ERROR, GaveUpError)])
def test_a_statement_that_cannot_be_prepared_ends_the_work_instead_of_rejecting_rows(code, end):
    with pytest.raises(end):
        deliver(PLAIN, plain_rows(2), lambda *_: PrepareError(code, "no"), suspect=True)


def test_a_table_with_many_bad_rows_is_waited_for_once_and_again_after_ddl():
    clock, error = FakeClock(), RequestError(ErrorCode.INVALID, "no")
    refusals = Refusals("ks.t", 120, managed=True, clock=clock)
    assert not refusals.is_final(error, 3)
    clock.advance(21)
    assert [refusals.is_final(error, tries) for tries in (1, 2, 3)] == [False, False, True]
    refusals.table_changed()
    assert not refusals.is_final(error, 3)


def test_the_rows_of_a_refused_batch_are_tried_one_by_one():
    def answer(write, _):
        return ErrorCode.INVALID if write.batched or write.key == 2 else None

    sender, result = deliver(PLAIN, plain_rows(3), answer, writes_per_request=10)
    assert list(result.rejected) == [2]
    assert [write.batched for write in sender.writes[:6]] == [True] * 3 + [False] * 3


def test_throttling_never_rejects_a_row():
    sender, result = deliver(PLAIN, plain_rows(1), lambda _, n: ErrorCode.OVERLOADED if n < 50 else None, suspect=True)
    assert not result.rejected and len(sender.writes) == 51


def test_a_row_that_keeps_failing_while_another_succeeds_is_rejected():
    sender, result = deliver(PLAIN, plain_rows(2), lambda write, _: ErrorCode.SERVER_ERROR if write.key else None)
    assert result.rejected == {1: "the target kept failing on it: the target's answer"}
    assert len(sender.verbs(0)) > 1  # it was sent again, to show that the target works


def test_a_target_that_fails_on_everything_ends_the_work_instead_of_rejecting_rows():
    with pytest.raises(GaveUpError):
        deliver(PLAIN, plain_rows(2), lambda write, n: None if (write.key, n) == (0, 0) else ErrorCode.SERVER_ERROR)


def test_a_suspect_row_is_rejected_even_if_nothing_else_succeeds():
    _, result = deliver(PLAIN, plain_rows(1), lambda *_: ErrorCode.SERVER_ERROR, suspect=True)
    assert list(result.rejected) == [0]


def test_a_row_has_expired_only_if_its_longest_lived_statement_has():
    def answer(write, _):
        return EXPIRED if (write.key, write.verb) in ((0, "INSERT"), (1, "UPDATE")) else None

    sender, result = deliver(PLAIN, two_statement_rows(2), answer)
    assert result.expired == {0} and sender.verbs(0) == ["INSERT"]


@pytest.mark.parametrize(("slow_answers", "tries"), [(1, 2), (1000, 3)])
def test_a_slowly_answered_row_is_written_again_but_not_for_ever(slow_answers, tries):
    sender, result = deliver(PLAIN, two_statement_rows(1), lambda _, n: LATE if n < slow_answers else None)
    assert sender.verbs(0) == ["INSERT", "UPDATE"] * tries and not result.rejected
