"""The limits on reads of the source, and what the progress line says is holding a pass back."""

import asyncio
import math
import signal
from contextlib import closing, suppress

import psutil
import pytest

from migrate.cluster.latency import ReadLatency
from migrate.cluster.pool import ConnectionPool
from migrate.config.playbook import load_playbook
from migrate.engines.coordinator.limits import PassLimits
from migrate.state import live
from migrate.state.directory import state_folder
from migrate.state.live import Control
from tests.support.clock import FakeClock
from tests.support.relay import relay_to
from tests.support.sessions import connect


def limits_of(clock, **source_limits):
    playbook = load_playbook(None, source="cassandra://127.0.0.1", keyspace="ks", source_limits=source_limits)
    return PassLimits(playbook, {}, clock)


def test_the_rate_falls_while_reads_are_slow_and_recovers_afterwards():
    clock, read = FakeClock(), []
    limits = limits_of(clock, max_read_latency_ms=20)

    async def scan():
        while True:
            read.append(min(1000, await limits.begin_read(1000, True, is_page=True) / 10))
            await asyncio.sleep(read[-1] / 10_000)  # the source gives 10,000 rows a second
            limits.end_read(True)

    async def rate_after(seconds, milliseconds):
        for _ in range(seconds // 2):
            limits.observe_latency(milliseconds)
            read.clear()
            await asyncio.sleep(2)
        return sum(read) / 2

    async def scenario():
        scanning = asyncio.create_task(scan())
        rates = [await rate_after(*each) for each in ((4, 19), (2, 21), (30, 21), (40, 5))]
        scanning.cancel()
        return rates

    assert clock.run(scenario()) == pytest.approx([10_000, 5_000, 100, 10_000], rel=0.15)


def test_pace_changes_the_scans_at_one_time_and_a_page_that_waited_pays_only_for_what_fits():
    clock = FakeClock()
    limits = limits_of(clock, concurrent_scans=1)

    async def scenario():
        assert await limits.begin_read(5000, True, is_page=True) == math.inf
        limits.set_source_limits(Control(rows_per_second=100))
        reads = [asyncio.create_task(limits.begin_read(5000, True, is_page=True)) for _ in range(4)]
        await asyncio.sleep(1)
        assert not any(each.done() for each in reads)
        limits.set_source_limits(Control(rows_per_second=100, concurrent_scans=4))
        await asyncio.sleep(0.01)
        return [each.result() for each in reads if each.done()]

    assert clock.run(scenario()) == [100] * 3


def test_the_latency_is_that_which_the_node_reports_for_the_applications_reads(source, keyspace):
    source.session.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY)")
    reported = (
        "SELECT p99th_ms FROM system_views.coordinator_read_latency WHERE keyspace_name = %s AND table_name = 't'"
    )

    async def measure(cluster_info):
        with closing(ConnectionPool(cluster_info, 0)) as pool:
            latency = ReadLatency(pool)
            await latency.measure()
            for _ in range(100):  # The node's histogram forgets a single read within moments.
                source.session.execute(f"SELECT * FROM {keyspace}.t WHERE k = 1")
            return await latency.measure()

    with connect(source.url) as session:
        measured = asyncio.run(measure(session.cluster_info))
    assert measured >= source.session.execute(reported, [keyspace]).one()[0] > 0  # other tests read this node too


def test_the_real_cause_of_a_stall_is_named_and_a_frozen_worker_does_not_outlast_sigterm(trip):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY)")
    rows = [(k,) for k in range(1500)]
    trip.fill("INSERT INTO ks.t (k) VALUES (?)", rows)
    with relay_to(trip.source) as source:
        trip.playbook(
            source=source.url, workers=1, source_limits={"rows_per_second": 2}, recover_ttl=False, unknown_ttl="none"
        )
        trip("create")
        running, folder = trip.start("copy", own_workers=True), state_folder(trip.directory, trip.keyspace)

        def wait_until_held_by(cause):
            running.wait_until(lambda: cause in (live.read_progress(folder).held_by or ""), timeout=120)

        wait_until_held_by("source_limits")
        source.go_down()
        wait_until_held_by("an outage of the source")
        source.come_back()
        wait_until_held_by("source_limits")
        (worker,) = (each for each in psutil.Process(running.process.pid).children(True) if not each.children())
        worker.suspend()
        try:
            wait_until_held_by("a worker that does not answer")
            running.signal(signal.SIGTERM)
            assert running.wait(120).code == 130
        finally:
            with suppress(psutil.NoSuchProcess):
                worker.kill()

        trip.playbook(source_limits={"rows_per_second": 2, "max_read_latency_ms": 100_000})
        running = trip.start("copy")
        wait_until_held_by("source_limits")
        rows_before = live.read_progress(folder).rows
        running.wait_until(lambda: live.read_progress(folder).rows > rows_before + 4)  # by now the node has been timed
        paced = trip.cli("pace", "--json", "--max-read-latency-ms", 1, "--concurrent-scans", 2).json
        assert paced["keyspaces"][0]["source_limits"] == {"concurrent_scans": 2, "max_read_latency_ms": 1}
        source.delay = 0.2
        trip.cli("pace", "--rows-per-second", 101)
        wait_until_held_by("the source's read latency")
        source.delay = 0
        trip.cli("pace", "--rows-per-second", 100_000, "--max-read-latency-ms", 100_000)
        assert running.wait().code == 0
    assert trip.rows(trip.backend, "SELECT k FROM ks.t") == sorted(rows, key=repr)
