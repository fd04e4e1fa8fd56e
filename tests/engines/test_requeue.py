"""What the coordinator does when a worker is lost. The tests make the workers' calls themselves."""

import asyncio
import socket
from collections import Counter
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from migrate.cluster.retry import OutageError, RangeError
from migrate.cluster.ring import TokenRange
from migrate.config.playbook import load_playbook
from migrate.engines import protocol
from migrate.engines.api import JobAssignment
from migrate.engines.checkpoints import PendingCheckpoint
from migrate.engines.coordinator.coordinator import Coordinator
from migrate.engines.coordinator.supervisor import WorkerSupervisor
from migrate.engines.coordinator.worker_connection import WorkerConnection
from migrate.engines.protocol import WorkerConfig
from migrate.engines.rpc import RpcConnection
from migrate.errors import InputError
from migrate.state import parquet
from migrate.state.journal import open_journal
from migrate.state.units import Cursor, Receipt, Task
from tests.support.clock import FakeClock

ROWS, LOOKUP = Task("copy", "ks.rows"), Task("copy", "ks.lookup")
NUMBERS = parquet.versioned("numbers", 1, [("n", pa.int64())])


@pytest.fixture
def journal(tmp_path):
    with open_journal(tmp_path, "ks") as journal:
        yield journal


def assignment(task, counters=False, **options):
    table = SimpleNamespace(has_counters=counters)
    return JobAssignment(task, SimpleNamespace(plan=SimpleNamespace(source=table, target=table)), **options)


def coordinate(journal, *assignments, units=1, **keys):
    for each in assignments:
        journal.add_units(each.task, TokenRange(0, 1000 * units).split(units))
    playbook = load_playbook(None, source="cassandra://127.0.0.1", keyspace="ks", engine="spark", **keys)
    return Coordinator(journal, "copy", assignments, playbook)


def remote(coordinator):
    return WorkerConnection(coordinator, dict)


async def read(coordinator, unit, numbers, *, saved, done=False, unresumable=()):
    """One row for each number, up to the token of the last."""
    checkpoint = PendingCheckpoint(unresumable)
    for each in (unit, *unit.lookups):
        receipt = Receipt(Cursor(numbers[-1]), Counter(read=len(numbers)), done=done)
        receipt.output("numbers", pa.table([numbers], NUMBERS.names).cast(NUMBERS))
        checkpoint.add(each, receipt)
    await coordinator.heartbeat(dict(checkpoint.receipts), Counter())
    if saved:
        await coordinator.checkpoints.checkpoint(dict(checkpoint.receipts), checkpoint.make_files(None, None))


def stored(journal, task):
    return sorted(n for path in journal.paths(task, "numbers") for n in pq.read_table(path)["n"].to_pylist())


@pytest.mark.parametrize("ended", [False, True], ids=["under way", "ended but not saved"])
def test_a_unit_goes_on_from_its_checkpoint_with_its_lookups(journal, ended):
    async def scenario():
        coordinator = coordinate(journal, assignment(ROWS), assignment(LOOKUP, base_task=ROWS))
        lost, other = remote(coordinator), remote(coordinator)
        unit, _ = await lost.next_unit()
        await read(coordinator, unit, [1, 2], saved=True)
        await read(coordinator, unit, [3, 4], saved=False, done=ended)
        if ended:
            await lost.end_unit(unit.id, None)
        assert await other.next_unit() is None
        coordinator.requeue(lost.unit_ids)
        assert (coordinator.progress().rows, coordinator.progress().units_done) == (4, 0)

        again, _ = await other.next_unit()
        assert [(each.task, each.cursor) for each in (again, *again.lookups)] == [
            (ROWS, Cursor(2)),
            (LOOKUP, Cursor(2)),
        ]
        await read(coordinator, again, [3, 4], saved=True, done=True)
        await other.end_unit(again.id, None)
        assert coordinator.queue.is_empty and coordinator.progress().rows == 8
        return coordinator.finish()

    outcome = asyncio.run(scenario())
    assert outcome.with_unsaved_writes == {ROWS, LOOKUP} and not outcome.errors and not outcome.fatal
    for task in (ROWS, LOOKUP):
        assert journal.tally(task).complete and journal.tally(task).counts["read"] == 4
        assert stored(journal, task) == [1, 2, 3, 4]


def test_a_saved_unit_is_not_done_again(journal):
    async def scenario():
        coordinator = coordinate(journal, assignment(ROWS))
        lost = remote(coordinator)
        unit, _ = await lost.next_unit()
        await read(coordinator, unit, [1], saved=True, done=True)
        coordinator.requeue(lost.unit_ids)
        assert coordinator.queue.is_empty and not coordinator.finish().with_unsaved_writes

    asyncio.run(scenario())


def test_a_unit_that_cannot_resume_starts_again_and_counts_once(journal):
    async def scenario():
        coordinator = coordinate(journal, assignment(ROWS, resumable=False))
        for finishes in (False, True):
            worker = remote(coordinator)
            unit, _ = await worker.next_unit()
            assert unit.cursor is None
            await read(coordinator, unit, [1, 2], saved=True, unresumable={ROWS})
            if finishes:
                await read(coordinator, unit, [3], saved=True, done=True, unresumable={ROWS})
            coordinator.requeue(worker.unit_ids)

    asyncio.run(scenario())
    assert journal.tally(ROWS).counts["read"] == 3 and stored(journal, ROWS) == [1, 2, 3]
    assert set(journal.folder.rglob("*.parquet")) == set(journal.paths(ROWS, "numbers"))


def test_a_unit_that_kills_each_worker_ends_the_run(journal):
    async def scenario():
        coordinator = coordinate(journal, assignment(ROWS))
        for _ in range(10):
            worker = remote(coordinator)
            await worker.next_unit()
            coordinator.requeue(worker.unit_ids)
        return coordinator.finish()

    assert "5 workers in a row were lost at the same place in ks.rows" in str(asyncio.run(scenario()).fatal)


def test_counters_go_to_local_workers_and_nothing_else_does(journal):
    async def scenario():
        coordinator = coordinate(journal, assignment(LOOKUP, counters=True), assignment(ROWS), units=2)
        for worker, task in ((remote(coordinator), ROWS), (WorkerConnection(coordinator), LOOKUP)):
            taken = [await worker.next_unit() for _ in range(3)]
            assert [each and each[0].task for each in taken] == [task, task, None]

    asyncio.run(scenario())


def test_scans_are_limited_over_all_workers_and_a_lost_one_s_are_freed(journal):
    async def scenario():
        coordinator = coordinate(journal, assignment(ROWS), source_limits={"concurrent_scans": 2})
        workers = [remote(coordinator) for _ in range(5)]
        reads = [asyncio.create_task(worker.begin_read(0, True)) for worker in workers]

        async def begun():
            await asyncio.sleep(1)  # on the fake clock, this ends once every other task is waiting
            return sum(each.done() for each in reads)

        assert await begun() == 2
        await workers[0].end_read(True)
        assert await begun() == 3
        workers[1].end_all_reads()
        assert await begun() == 4

    FakeClock().run(scenario())


def test_the_files_of_many_checkpoints_are_merged(journal):
    async def scenario():
        coordinator = coordinate(journal, assignment(ROWS))
        unit, _ = await remote(coordinator).next_unit()
        for number in range(130):
            await read(coordinator, unit, [number], saved=True)

    asyncio.run(scenario())
    assert stored(journal, ROWS) == list(range(130))
    assert len(list(journal.folder.rglob("*.parquet"))) == 3
    assert sum(map(len, parquet.read(journal.paths(ROWS, "numbers"), NUMBERS))) == 130
    assert sum(file.rows for file in journal.files(ROWS, "numbers")) == 130


def test_an_error_in_one_table_leaves_the_others_and_an_outage_ends_the_pass(journal):
    async def scenario():
        coordinator = coordinate(journal, assignment(ROWS), assignment(LOOKUP), units=3)
        worker = remote(coordinator)

        async def fail_next(error):
            unit, _ = await worker.next_unit()
            await worker.end_unit(unit.id, error)
            return unit.task

        assert await fail_next(RangeError("Too many tombstones.")) == ROWS
        assert await fail_next(InputError("The transform is wrong.")) == ROWS
        assert await fail_next(OutageError("No node answers.")) == LOOKUP
        assert await worker.next_unit() is None
        return coordinator.finish()

    outcome = asyncio.run(scenario())
    assert list(map(str, outcome.errors[ROWS])) == [
        "Token range (0, 1000]: Too many tombstones.",
        "The transform is wrong.",
    ]
    assert str(outcome.fatal) == "No node answers."


def test_a_lost_workers_units_go_to_others_only_once_its_lease_has_ended(journal):
    clock = FakeClock()

    async def scenario():
        coordinator = coordinate(journal, assignment(ROWS))
        supervisor = WorkerSupervisor(coordinator, [], WorkerConfig(None, 1), clock)
        ours, theirs = [await RpcConnection.over(each, clock) for each in socket.socketpair()]

        async def take_a_unit_and_fall_silent(_):
            await theirs.call(protocol.NEXT_UNIT)
            await asyncio.Future()

        theirs.handle(protocol.RUN_PASS, take_a_unit_and_fall_silent)
        serving = {each: asyncio.create_task(each.serve()) for each in (ours, theirs)}
        workers = SimpleNamespace(connections={ours: serving[ours]}, credentials=None, ensure_workers=AsyncMock())
        await supervisor.update_remote(workers)
        await supervisor.wait(0.5)
        while coordinator.queue.is_empty and clock.elapsed < 60:
            await supervisor.update_remote(workers)
            await supervisor.wait(0.5)
        await asyncio.gather(*serving.values())

    clock.run(scenario())
    assert 16 <= clock.elapsed < 17  # the lease of 15 s, and a second of grace
