"""What hidden expiries cost: reads of the source as the node itself counts them, and write units on the target."""

import math
import time

import pytest

from tests.support.future import integers_as_of
from tests.support.trips import left, pick

ROWS = 40


@pytest.mark.parametrize("columns, values", [("", ""), (", s set<int>", ", {1, 2}")], ids=["key", "set"])
def test_a_recorded_expiry_is_confirmed_in_two_reads_and_a_new_one_is_found(trip_from, source41, columns, values):
    trip, names = trip_from(source41), "k, s" if columns else "k"
    trip.given(f"CREATE TABLE ks.t (k int PRIMARY KEY{columns})")
    insert = f"INSERT INTO ks.t ({names}) VALUES (?{values}) USING TTL ?"
    trip.fill(insert, [(k, 5000 + 997 * k) for k in range(ROWS)])
    trip("create")
    estimate = trip("sample")["t"]["expiry_reads"]
    before = trip.source_reads("t")
    trip("copy")
    assert estimate == pytest.approx(trip.source_reads("t") - before, rel=0.3) and estimate > 10 * ROWS

    before = trip.source_reads("t")
    assert pick(trip("sync", "--once")["t"], "updated", "write_units") == (0, 0)
    assert 2 * ROWS <= trip.source_reads("t") - before <= 2.6 * ROWS

    now = int(time.time())
    trip.fill(insert, [(0, 900_000), (1, 300), (2, 0)])
    assert trip("sync", "--once")["t"]["updated"] == 3
    keys = f"SELECT k FROM {trip.keyspace}.t WHERE k IN (0, 1, 2)"
    alive = [integers_as_of(trip.backend, keys, now + later) for later in (290, 330, 899_990, 900_030)]
    assert alive == [[0, 1, 2], [0, 2], [0, 2], [2]]


@pytest.mark.parametrize("type", ["map<int, text>", "set<int>"])
def test_elements_that_expire_apart_cost_reads_in_proportion(trip_from, source41, flaky, type):
    trip, count = trip_from(source41), 100
    trip.given(f"CREATE TABLE ks.t (k int PRIMARY KEY, m {type})")
    trip("create")
    ttls, since = [5000 + 64 * (n * 37 % count) if n % 10 else 0 for n in range(count)], time.time()
    elements = [{n: "text" * (n % 3)} if type.startswith("map") else {n} for n in range(count)]
    trip.fill("UPDATE ks.t USING TTL ? SET m = m + ? WHERE k = 1", zip(ttls, elements, strict=True))
    source, bound = flaky(trip.source), []
    source.faults.fail_reads = lambda values: bound.append(len(values))
    trip.playbook(source=source.url)
    trip("copy")
    assert bound.count(1) < 5  # the reads of the whole row, which bind its token and no element's key
    assert trip.element_ttls("t", "m") == [left(ttl, since) if ttl else None for ttl in ttls]
    after_copy = trip.source_reads("t")
    assert after_copy < 11 * count
    assert trip("sync", "--once")["t"]["write_units"] == 0
    assert trip.source_reads("t") - after_copy < 2.5 * count


def test_an_element_is_budgeted_as_the_row_that_it_leaves_behind(trip):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, s set<text>)")
    trip.fill("UPDATE ks.t USING TTL ? SET s = s + ? WHERE k = 1", [(5000 + 60 * n, {f"{n:0500}"}) for n in range(20)])
    # By AWS's formula with a TTL: the key takes 8 + 16 bytes, the set 3 + 1 + 7, and each element 500 + 1 + 12.
    units = [math.ceil((24 + 11 + 513 * elements) / 1024) for elements in range(1, 21)]
    assert trip.migrate()["t"]["write_units"] == units[-1] + sum(units)
