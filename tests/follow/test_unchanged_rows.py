"""Once a table is verified, `follow` reads only the rows that change."""

import pytest


@pytest.mark.long
def test_unchanged_rows_with_hidden_expiries_are_not_read(following):
    trip = following.trip
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int)")
    trip.fill("INSERT INTO ks.t (k) VALUES (?) USING TTL ?", [(k, 5000 + 997 * k) for k in range(50)])
    trip("create")
    running = following.start()
    before = trip.source_reads("t")
    for k in (-1, -2, -3):
        trip.given(f"INSERT INTO ks.t (k, v) VALUES ({k}, 1)")
        running.wait_until(lambda k=k: trip.on(trip.backend, f"SELECT v FROM ks.t WHERE k = {k}"))
    assert 3 <= trip.source_reads("t") - before <= 6  # one to write each change, and one to check it
