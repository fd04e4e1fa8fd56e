"""An application that writes faster than its changes may be applied."""

import signal

import psutil
import pytest

from migrate.rehearsal.local.bulk import write_rows

pytestmark = [pytest.mark.long, pytest.mark.timeout(1200)]


def test_follow_says_what_to_raise_keeps_keys_on_disk_through_a_kill_and_catches_up(following):
    trip, rows = following.trip, 300_000
    trip.given("CREATE TABLE ks.t (p int, c int, v int, PRIMARY KEY (p, c))")
    trip.playbook(write_units=20)
    trip("create")

    def insert(first, count):
        values = ((n // 100, n % 100, n) for n in range(first, first + count))
        cql = f"INSERT INTO {trip.keyspace}.t (p, c, v) VALUES (?, ?, ?)"
        write_rows((trip.source.host, trip.source.port), cql, ([each.to_bytes(4) for each in row] for row in values))

    running = following.start()
    scanned_at, megabytes = trip.status()["tables"][0]["followed_since_scan_at"], []
    insert(0, 1000)
    running.wait_until(lambda: (following.status()["lag_seconds"] or 0) > 6)
    for first in (1000, rows):
        insert(first, rows - first % rows)
        running.wait_until(lambda first=first: following.status()["pending_keys"] > 0.95 * (first // rows + 1) * rows)
        megabytes.append(psutil.Process(running.process.pid).memory_info().rss / 10**6)
    running.wait_until(lambda: "writes faster" in running.stderr)
    assert "pace --write-units" in running.stderr and megabytes[1] < 1.25 * megabytes[0]
    assert "Catching up" in " ".join(following.cutover(code=1)["obstacles"]) and not following.hooks_run()

    running.signal(signal.SIGKILL, group=True)
    running.wait()
    running = trip.start("follow")
    running.wait_until(lambda: "is not running" not in " ".join(following.status()["waiting_for"]))
    assert trip.cli("pace", "--write-units", "1000000").code == 0
    running.wait_until(lambda: following.status()["ready"], 900)
    assert trip.status()["tables"][0]["followed_since_scan_at"] == scanned_at
    assert following.cutover()["go"]
    assert sorted(row.v for row in trip.on(trip.backend, "SELECT v FROM ks.t")) == list(range(2 * rows))
