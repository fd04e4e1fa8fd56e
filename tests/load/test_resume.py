"""Interrupts, kills, and everything that must stop a resume."""

import random
import resource
import signal
import struct
import subprocess
import time
from itertools import product

import psutil
import pytest
from cassandra.murmur3 import murmur3

from tests.support.cli import COMMAND
from tests.support.trips import pick

PLAIN = "CREATE TABLE ks.t (k int PRIMARY KEY, v int)"


def plain(trip, rows):
    trip.given(PLAIN)
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, ?)", [(k, k) for k in range(rows)])
    trip("create")


def saved(trip):
    status = trip.status()
    return status["t"]["rows_written"] if status and "t" in status else 0


def stop_part_way(trip, number, *flags):
    before = saved(trip)
    running = trip.start("copy", *flags, own_workers=True)
    running.wait_until(lambda: saved(trip) > before)
    workers = psutil.Process(running.process.pid).children(recursive=True)
    running.signal(number, group=True)
    result = running.wait()
    gone, alive = psutil.wait_procs(workers, timeout=5)
    assert gone and all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
    return result


def test_ctrl_c_drains_so_that_nothing_is_written_twice(trip, rehearse):
    target = rehearse()
    trip.playbook(target=target.url)
    plain(trip, 6000)
    result = stop_part_way(trip, signal.SIGINT, "--write-units", 400)
    assert result.code == 130 and "same command" in result.stderr
    assert 0 < saved(trip) == trip.count(trip.backend, "t") < 6000
    assert pick(trip("copy", "--write-units", 3000)["t"], "rows_read", "rows_written") == (6000, 6000)
    assert target.stats()["write_units"] == 6000
    trip.assert_same("t")
    trip("copy")
    assert target.stats()["write_units"] == 6000


def test_kills_inside_one_partition_of_mixed_order_redo_little(trip, rehearse):
    trip.given("""
        CREATE TABLE ks.t (k int, a int, b int, c int, s int STATIC, l list<int>, PRIMARY KEY (k, a, b, c))
        WITH CLUSTERING ORDER BY (a ASC, b DESC, c ASC)""")
    trip.fill("INSERT INTO ks.t (k, a, b, c, s, l) VALUES (1, ?, ?, ?, 1, [4, 4])", list(product(range(16), repeat=3)))
    target = rehearse()
    trip.playbook(target=target.url, write_units=100)
    trip("create")
    for _ in range(3):
        assert stop_part_way(trip, signal.SIGKILL).code == -signal.SIGKILL
    assert saved(trip) < 4096
    assert pick(trip("copy", "--write-units", 900)["t"], "rows_read", "rows_written") == (4096, 4096)
    trip.assert_same("t")
    assert target.stats()["write_units"] <= 4097 + 3 * 10 * 100  # ten seconds for each kill


def key_with_token_of(other, first):
    """A 16-byte key whose second half is solved so that its Murmur3 token is that of `other`: the hash's two 64-bit
    halves are summed at the end, and each step before that can be undone."""
    size = 2**64

    def rotate(value, by):
        return (value << by | value >> (64 - by)) % size

    def unmix(value):
        for factor in (0xC4CEB9FE1A85EC53, 0xFF51AFD7ED558CCD):
            value = (value ^ value >> 33) * pow(factor, -1, size) % size
        return value ^ value >> 33

    one, two = unmix(first), unmix((murmur3(other) - first) % size)
    two = (two - one) % size
    one, two = (one - two) % size ^ 16, two ^ 16
    fifth, c1, c2 = (pow(factor, -1, size) for factor in (5, 0x87C37B91114253D5, 0x4CF5AD432745937F))
    k2 = rotate(((two - 0x38495AB5) * fifth - one) % size, 33)
    k1 = rotate((one - 0x52DCE729) * fifth % size, 37)
    return struct.pack("<QQ", rotate(k1 * c2 % size, 33) * c1 % size, rotate(k2 * c1 % size, 31) * c2 % size)


def test_a_resume_among_keys_that_share_a_token(trip):
    keys = [key_with_token_of(b"any", first) for first in range(1, 31)]
    trip.given("CREATE TABLE ks.t (k blob, c int, v int, PRIMARY KEY (k, c))")
    trip.fill("INSERT INTO ks.t (k, c, v) VALUES (?, ?, 1)", list(product(keys, range(50))))
    assert len(set(trip.given("SELECT token(k) FROM ks.t"))) == 1
    trip("create")
    stop_part_way(trip, signal.SIGINT, "--write-units", 60)
    assert saved(trip) < 1400
    assert trip("copy")["t"]["rows_read"] == 1500
    trip.assert_same("t")


def test_a_pilot_is_continued_by_the_full_run(trip, rehearse):
    target = rehearse()
    trip.playbook(target=target.url, write_units=3500)
    plain(trip, 3000)
    pilot = trip("copy", "--fraction", 0.1)["t"]
    assert not pilot["complete"] and pilot["rows_written"] == pytest.approx(300, abs=70)
    assert trip("copy", "--fraction", 0.05)["t"]["rows_written"] == pilot["rows_written"]
    assert pick(trip("copy")["t"], "complete", "rows_written") == (True, 3000)
    assert target.stats()["write_units"] == 3000
    trip.assert_same("t")


def test_whatever_has_changed_is_named_and_nothing_is_written(trip, source41):
    plain(trip, 300)
    trip("copy", "--fraction", 0.3)
    written = trip.count(trip.backend, "t")

    def refusal():
        return trip("copy", code=2)["error"]

    trip.playbook(tables={"t": {"transforms": [{"drop": {"columns": ["v"]}}]}})
    assert "its transforms was []" in refusal()
    trip.playbook(tables=None, mode="dual_writes")
    assert "its mode was freeze, and is now dual_writes" in refusal()
    trip.playbook(mode=None, target=source41.url)
    trip("create")
    assert "target table id" in refusal()
    trip.playbook(target=trip.backend.url)
    trip.given("DROP TABLE ks.t")
    trip.given(PLAIN)
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, ?)", [(k, k) for k in range(300)])
    assert "its source table id" in refusal()
    assert trip.count(trip.backend, "t") == written

    assert "--yes" in trip("reset", code=2)["error"]
    assert trip.count(trip.backend, "t") == written
    trip("reset", "--yes")
    assert trip.count(trip.backend, "t") == 0
    assert trip("copy")["t"]["rows_written"] == 300


def test_rows_and_tables_of_others_are_left_alone(trip):
    plain(trip, 10)
    trip.on(trip.backend, "INSERT INTO ks.t (k, v) VALUES (1, -1)")
    assert "already has rows" in trip("copy", code=2)["error"]
    assert "no `create`" in trip("reset", "--yes", "--dir", "elsewhere", code=2)["error"]
    assert trip.on(trip.backend, "SELECT * FROM ks.t") == [(1, -1)]


def test_damaged_state_is_named_with_a_way_out(trip):
    plain(trip, 300)
    trip("copy", "--fraction", 0.5)
    (journal,) = trip.directory.glob("state/*/journal.sqlite")
    whole = journal.read_bytes()
    for damaged in (b"", whole[:100], whole[: len(whole) // 2], random.Random(0).randbytes(len(whole))):
        journal.write_bytes(damaged)
        assert "journal.sqlite is damaged" in trip("copy", code=2)["error"]
    subprocess.run(["rm", "-r", journal.parent], check=True)
    trip("verify", "--repair")
    trip.assert_same("t")
    trip.given("DELETE FROM ks.t WHERE k = 1")
    assert trip("sync", "--once")["t"]["deleted"] == 1


def test_a_disk_that_fills_loses_no_reject(trip, rehearse):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v blob)")
    trip.fill(
        "INSERT INTO ks.t (k, v) VALUES (?, ?)",
        [(k, random.Random(k).randbytes(2**21 if k == 7 else 9)) for k in range(300)],
    )
    trip.playbook(target=rehearse().url)
    trip("create")
    full = subprocess.run(
        [COMMAND, "copy", "trip.yaml"],
        cwd=trip.cli.folder,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)),
    )
    assert full.returncode == 3 and "Cannot write" in full.stderr and "Traceback" not in full.stderr
    assert pick(trip("copy", code=1)["t"], "rows_read", "rows_written", "rows_rejected") == (300, 299, 1)
    assert [row["primary_key"] for row in trip.files("rejects", "t")] == ["k = 7"]


def test_a_run_is_watched_and_steered_from_another_terminal(trip):
    plain(trip, 5000)
    running = trip.start("copy", "--write-units", 50)

    def progress():
        status = trip.status()
        return (status and status["keyspaces"][0]["progress"]) or {}

    running.wait_until(lambda: progress().get("held_by") == "the write-unit budget" and progress()["seconds_left"])
    assert "Another run" in trip("copy", code=2)["error"]
    assert trip.cli("pace", "--pause").code == 0
    running.wait_until(lambda: progress()["held_by"] == "a pause")
    time.sleep(1)
    paused_at = trip.count(trip.backend, "t")
    time.sleep(1.5)
    assert trip.count(trip.backend, "t") == paused_at < 2500
    assert trip.cli("pace", "--resume", "--write-units", 20_000).code == 0
    result = running.wait(timeout=30)  # 50 a second would take longer
    assert result.code == 0 and "rows/s" in result.stderr and "ETA" in result.stderr
    assert pick(trip.status()["t"], "rows_written", "complete") == (5000, True)
    assert trip.cli("pace", "--pause").code == 2


def test_a_worker_that_dies_ends_the_run_resumably(trip):
    plain(trip, 3000)
    # A second worker could be idle, and not be missed.
    running = trip.start("copy", "--write-units", 200, "--workers", 1, own_workers=True)
    running.wait_until(lambda: saved(trip))
    psutil.Process(running.process.pid).children(recursive=True)[-1].kill()
    result = running.wait()
    assert result.code == 3 and "worker process died" in result.stderr
    assert trip("copy")["t"]["rows_written"] == 3000
    trip.assert_same("t")


def test_a_table_altered_during_the_copy_is_not_vouched_for(trip):
    plain(trip, 1000)
    running = trip.start("copy", "--write-units", 150)
    running.wait_until(lambda: saved(trip))
    trip.given("ALTER TABLE ks.t ADD w int")
    result = running.wait()
    assert result.code == 3 and "changed during the run" in result.stderr
