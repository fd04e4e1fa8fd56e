"""Reading and writing where Keyspaces differs from Cassandra, against the rehearsal target."""

import asyncio
import re

import pytest

from migrate.errors import IncompleteError, PausedError
from migrate.load.read.read_rate import AdaptiveReadRate
from migrate.rehearsal.protocol.replies import RefusalError
from migrate.rehearsal.reads.handler import ReadHandler
from migrate.rehearsal.schema.checker import RuleChecker
from migrate.state.counts import Count
from migrate.steps.copy import copy
from migrate.steps.create import create
from migrate.steps.verify import verify
from tests.support.clock import FakeClock


@pytest.fixture(autouse=True)
def few_ranges(monkeypatch):
    """A table whose size cannot be told is scanned in 256 ranges, which would be most of the cost of these tests."""
    monkeypatch.setattr("migrate.load.survey._UNKNOWN_RANGES", 2)


def test_writes_refused_just_after_ddl_are_sent_again(service_trip):
    trip, faults = service_trip.trip, service_trip.service.faults
    trip.given("CREATE TABLE ks.c (k int PRIMARY KEY, n counter); UPDATE ks.c SET n = n + 7 WHERE k = 1")
    service_trip(create)
    # The first two go to the toolkit's own new table on the target, and the others to PREPAREs and rows.
    refusals = iter([True] * 2 + [False] + [True] * 6 + [False] * 2 + [True] * 10)
    faults.forget_tables()
    faults.is_unconfigured = lambda: next(refusals, False)
    result = service_trip(copy)
    assert next(refusals, None) is None
    assert (result.exit_code, sum(each.tally.counts[Count.REJECTED] for each in result.tables)) == (0, 0)
    trip.assert_same("t", "c")


def test_a_ttl_of_zero_is_sent_only_to_override_a_default_and_is_then_metered(service_trip):
    trip, almost_a_kilobyte = service_trip.trip, "0x" + "00" * 1_015  # AWS's sizes: 1,024 bytes, and 1,056 with a TTL
    for table, default in (("plain", 0), ("timed", 9_000)):
        trip.given(
            f"""CREATE TABLE ks.{table} (k int PRIMARY KEY, v blob, s set<int>) WITH default_time_to_live = {default};
            INSERT INTO ks.{table} (k, v) VALUES (1, {almost_a_kilobyte}) USING TTL 0;
            INSERT INTO ks.{table} (k, v, s) VALUES (2, 0x01, {{1}}) USING TTL 5000;
            UPDATE ks.{table} USING TTL 0 SET s = s + {{2}} WHERE k = 2"""
        )
    trip.playbook(tables={"t": {"skip": True}}, enable_ttl=True)
    service_trip(create)
    counted = {each.name: each.tally.counts[Count.WRITE_UNITS] for each in service_trip(copy).tables}
    stats = service_trip.service.stats()
    assert counted == {name: each["write_units"] for name, each in stats["tables"].items()}
    assert counted[f"{trip.keyspace}.timed"] == counted[f"{trip.keyspace}.plain"] + 1
    for table, clauses in (("plain", {True, False}), ("timed", {True})):
        writes = [each for each in stats["statements"] if each["kind"] == "write" and each["table"].endswith(table)]
        assert {"USING TTL" in each["statement"] for each in writes} == clauses
        assert trip.rows(trip.backend, f"SELECT TTL(v) FROM ks.{table} WHERE k = 1") == [(None,)]
        assert [ttl is None for ttl in trip.element_ttls(table, "s", "WHERE k = 2")] == [False, True]


def test_ttl_is_not_selected_where_the_service_refuses_it(service_trip, monkeypatch):
    def check(checker, statement, outline, schema=None):
        if re.search(r"TTL\(f\)|TTL\(v\).*FROM \w+\.t\b", outline):
            raise RefusalError("TTL is not yet supported.", "")
        usual(checker, statement, outline, schema)

    usual = RuleChecker.check
    monkeypatch.setattr(RuleChecker, "check", check)
    service_trip.trip.given(
        """CREATE TABLE ks.u (k int PRIMARY KEY, v int, f frozen<list<int>>) WITH default_time_to_live = 9000;
        INSERT INTO ks.u (k, v, f) VALUES (1, 1, [1])"""
    )
    assert [service_trip(step).exit_code for step in (create, copy, verify)] == [0, 0, 0]
    service_trip.trip.on(service_trip.trip.backend, "UPDATE ks.u USING TTL 100 SET v = 1 WHERE k = 1")
    assert service_trip(verify).exit_code == 1


def test_a_throttled_read_keeps_its_page_size_and_gets_advice_on_capacity(service_trip, monkeypatch):
    service = service_trip.service
    service_trip(create)
    service_trip(copy)
    sizes, pending, serve = [], iter([True] * 5), ReadHandler.serve

    def noting_the_size(handler, client, request, parsed):
        sizes.extend(request.paging()[:1] * ("token(" in parsed.cql.partition("WHERE")[2]))
        serve(handler, client, request, parsed)

    monkeypatch.setattr(ReadHandler, "serve", noting_the_size)
    service.faults.fail_reads = lambda values: bool(values) and next(pending, False)
    assert service_trip(verify).exit_code == 0
    assert next(pending, None) is None and min(sizes) == sizes[0]

    service.faults.fail_reads = bool
    service_trip.trip.playbook(retry_seconds=0.2)
    with pytest.raises(IncompleteError, match=r"throttled the read\. Raise the table's read capacity"):
        service_trip(verify)


@pytest.mark.parametrize("capacity", [300, 12_000])
def test_readers_settle_near_a_tables_read_capacity(capacity):
    clock, page = FakeClock(), 100
    table = {"balance": capacity, "at": 0, "served": 0, "throttled": 0}

    async def scan(rate):
        throttled = 0
        while clock.elapsed < 60:
            await asyncio.sleep(0.02)
            table["balance"] = min(table["balance"] + (clock.elapsed - table["at"]) * capacity, capacity)
            table["at"] = clock.elapsed
            if table["balance"] <= 0:
                table["throttled"] += clock.elapsed > 10
                throttled += 1
                await asyncio.sleep(min(0.02 * 2**throttled, 1))
                continue
            table["balance"] -= page
            table["served"] += 1
            await rate.pay(page, 1, throttled)
            throttled = 0

    async def two_workers():
        await asyncio.gather(*map(scan, [AdaptiveReadRate(clock), AdaptiveReadRate(clock)] * 8))

    clock.run(two_workers())
    assert table["served"] * page > 0.85 * 60 * capacity
    assert table["throttled"] < table["served"]  # Retries alone would be throttled several times for each page.


def test_max_cost_holds_when_large_rows_follow_small_ones(service_trip):
    trip = service_trip.trip
    trip.given("CREATE TABLE ks.wide (k int, c int, v blob, PRIMARY KEY (k, c))")
    trip.fill("INSERT INTO ks.wide (k, c, v) VALUES (1, ?, ?)", [(c, bytes(100_000 * (c >= 150))) for c in range(170)])
    (trip.cli.folder / "prices.yaml").write_text("prices: {million_writes: 1000000, million_reads: 0}")  # $1 a unit
    trip.playbook(tables={"t": {"skip": True}}, workload="prices.yaml", max_cost=600)
    service_trip(create)
    with pytest.raises(PausedError):
        service_trip(copy)
    assert 100 < service_trip.service.stats()["write_units"] <= 600
    trip.playbook(max_cost=5_000)
    assert service_trip(copy).exit_code == 0
    trip.assert_same("wide")
