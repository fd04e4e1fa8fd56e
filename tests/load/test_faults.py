"""Throttles, faults and outages, on either side, cost time and never a row."""

import json
import re
import time

import pytest

from benchmarks.measure import measure
from tests.support.cli import COMMAND
from tests.support.trips import pick


def plain(trip, rows, size=10):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v blob)")
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, ?)", [(k, bytes(size)) for k in range(rows)])


@pytest.mark.parametrize("mode", ["freeze", "dual_writes"])
def test_lists_and_counters_stay_right_when_writes_have_an_unknown_outcome(trip, rehearse, flaky, mode):
    trip.given("""
        CREATE TABLE ks.lists (k int PRIMARY KEY, l list<int>, m map<int, int>, v int);
        CREATE TABLE ks.counts (k int PRIMARY KEY, a counter, b counter)""")
    keys = [(k,) for k in range(80)]
    trip.fill("INSERT INTO ks.lists (k, l, m, v) VALUES (?, [4, 4, 5], {0: 0}, 1)", keys)
    trip.fill("UPDATE ks.lists USING TTL 9000 SET l = l + [6], m[1] = 1, v = 2 WHERE k = ?", keys[::2])
    trip.fill("UPDATE ks.lists SET l = l + [7] WHERE k = ?", keys[::4])
    trip.fill("UPDATE ks.counts SET a = a + 7, b = b + 0 WHERE k = ?", keys)
    target, source = rehearse(), flaky(trip.source)
    trip.playbook(source=source.url, target=target.url, mode=mode, settle_seconds=0.3)
    trip("create")
    target.faults.set("throttle=0.05,write_timeout=0.1,server_error=0.05,read_timeout=0.1,empty_page=0.1,drop=0.05")
    source.faults.set("read_timeout=0.1,server_error=0.05,empty_page=0.2,short_page=0.2,drop=0.05")
    copied = trip("copy")
    assert [pick(copied[name], "rows_read", "rows_written") for name in ("lists", "counts")] == [(80, 80)] * 2
    assert copied["lists"]["throttles"] > 0 and target.faults.counts["write_timeout"] > 10
    trip.assert_same("lists", "counts")
    assert pick(trip("verify")["lists"], "source_rows", "target_rows") == (80, 80)


def test_lost_replies_neither_repeat_nor_lose_a_write(trip, rehearse):
    trip.given("""
        CREATE TABLE ks.lists (k int PRIMARY KEY, l list<int>); INSERT INTO ks.lists (k, l) VALUES (1, [4, 4, 5]);
        CREATE TABLE ks.counts (k int PRIMARY KEY, a counter); UPDATE ks.counts SET a = a + 7 WHERE k = 1""")
    target = rehearse()
    trip.playbook(target=target.url, mode="dual_writes", settle_seconds=0.3)
    trip("create")
    trip("copy", "--fraction", 1e-9)  # which writes the target's own record, and no row
    target.faults.inject("lost_reply", 2)
    trip("copy")
    assert target.faults.counts["lost_reply"] == 2
    trip.assert_same("lists", "counts")


def test_a_deleted_counter_is_named_and_the_rest_arrive(trip):
    trip.given("""
        CREATE TABLE ks.t (k int PRIMARY KEY, a counter);
        UPDATE ks.t SET a = a + 5 WHERE k = 1; UPDATE ks.t SET a = a + 6 WHERE k = 2""")
    trip("create")
    trip.on(trip.backend, "UPDATE ks.t SET a = a + 1 WHERE k = 1; DELETE a FROM ks.t WHERE k = 1")
    copied = trip("copy", code=1)["t"]
    assert pick(copied, "rows_written", "rows_rejected") == (1, 1)
    assert copied["rejects"][0]["primary_key"] == "k = 1"


def test_the_rate_finds_the_tables_capacity(trip, rehearse):
    plain(trip, 12_000)
    trip.playbook(target=rehearse(table_write_units=1200).url)
    copied = trip.migrate()["t"]
    assert copied["rows_written"] == 12_000
    assert 0 < copied["throttles"] < 4000  # at a fixed 4,000 a second it would be over 20,000


def test_the_budget_is_held_over_all_workers_and_tables(trip, rehearse):
    plain(trip, 2500, size=1500)
    trip.given("CREATE TABLE ks.u (k int PRIMARY KEY, v int)")
    trip.fill("INSERT INTO ks.u (k, v) VALUES (?, 1)", [(k,) for k in range(3000)])
    target = rehearse()
    trip.playbook(target=target.url, write_units=1000)
    copied, stats = trip.migrate(), target.stats()
    assert (copied["t"]["write_units"], copied["u"]["write_units"], stats["write_units"]) == (5000, 3000, 8000)
    offered = stats["timeline"]["offered"]
    assert max(sum(offered[at : at + 50]) for at in range(len(offered))) <= 1.05 * 5 * 1000


def test_a_wide_partition_is_paced_and_its_pages_shrink(trip, rehearse, flaky):
    trip.given("CREATE TABLE ks.t (k int, c int, v blob, PRIMARY KEY (k, c))")
    trip.fill(
        "INSERT INTO ks.t (k, c, v) VALUES (1, ?, ?)", [(c, bytes(2**21 if c == 900 else 7000)) for c in range(1000)]
    )
    target, source = rehearse(table_write_units=40_000), flaky(trip.source)
    source.faults.max_page_rows = 200
    trip.playbook(source=source.url, target=target.url)
    copied = trip.migrate(code=1)["t"]
    assert pick(copied, "rows_written", "rows_rejected") == (999, 1)
    assert copied["throttles"] < 100
    assert any("smaller" in note and "k = 1" in note for note in copied["notes"])
    assert any("1,000 write units" in note and "k = 1" in note for note in copied["notes"])


def test_source_limits_bind_the_scan(trip, flaky):
    plain(trip, 1500)
    source, reads = flaky(trip.source), []
    source.faults.fail_reads = lambda values: reads.append(time.monotonic())
    trip.playbook(source=source.url, source_limits={"rows_per_second": 400})
    trip.migrate()
    assert reads[-1] - reads[1] >= 0.9 * 1500 / 400


def test_a_range_that_cannot_be_read_is_never_called_done(trip, flaky):
    plain(trip, 6000)
    source = flaky(trip.source)
    trip.playbook(source=source.url, retry_seconds=2)

    def first_range(values):
        return bool(values) and values[0] == (-(2**63)).to_bytes(8, signed=True)

    source.faults.fail_reads = first_range
    copied = trip.migrate(code=3)["t"]
    assert not copied["complete"] and 0 < copied["ranges_done"] == copied["ranges"] - 1
    assert copied["errors"][0].startswith(f"Token range ({-(2**63)}, ")
    source.faults.fail_reads = None
    assert trip("copy")["t"]["rows_written"] == 6000

    source.faults.fail_reads = first_range
    checked = trip("verify", "--repair", "--delete-extra", "--yes", code=3)["t"]
    assert pick(checked, "complete", "extra", "repaired") == (False, 0, 0)
    source.faults.fail_reads = None
    resumed = trip("verify")["t"]
    assert pick(resumed, "complete", "source_rows") == (True, 6000) and resumed["resumed_from"]


def test_a_transient_denial_is_retried_and_a_lasting_one_stops_the_run(trip, rehearse):
    plain(trip, 3000)
    target = rehearse()
    trip.playbook(target=target.url, write_units=400, retry_seconds=5)
    trip("create")
    running = trip.start("copy")
    running.wait_until(lambda: target.stats()["write_units"])
    target.faults.deny(2)
    target.drop_connections()
    running.wait_until(lambda: target.stats()["write_units"] > 1200)
    target.faults.deny()
    result = running.wait()
    assert result.code == 3 and re.search("permission.*same command", result.stderr)
    target.faults.deny(0)
    assert trip("copy", "--write-units", 3000)["t"]["rows_written"] == 3000
    trip.assert_same("t")


def test_each_new_connection_signs_with_current_credentials(trip, rehearse):
    """The AWS SDK calls a credential process again as its keys near their end."""
    plain(trip, 2400)
    target = rehearse()
    keys, config = trip.cli.folder / "keys.json", trip.cli.folder / "config"
    config.write_text(f"[default]\ncredential_process = cat {keys}\n")
    env = {"AWS_CONFIG_FILE": config, "AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
    secrets = []

    def renew(seconds):
        given = target.temporary_credentials(seconds)
        secrets.extend([given["AWS_SECRET_ACCESS_KEY"], given["AWS_SESSION_TOKEN"]])
        fields = {
            "AccessKeyId": given["AWS_ACCESS_KEY_ID"],
            "SecretAccessKey": secrets[-2],
            "SessionToken": secrets[-1],
        }
        ends = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + seconds))
        keys.write_text(json.dumps({"Version": 1, "Expiration": ends, **fields}))
        return time.time() + seconds

    trip.playbook(target=target.url, write_units=100)
    trip("create")
    first_ends = renew(18)
    running = trip.start("copy", env=env)
    running.wait_until(lambda: target.stats()["write_units"])
    renew(300)
    running.wait_until(lambda: time.time() > first_ends + 1)
    target.drop_connections()
    result = running.wait()
    assert result.code == 0 and not any(secret in result.stdout + result.stderr for secret in secrets)
    trip.assert_same("t")


def test_large_rows_after_small_ones_do_not_exhaust_a_workers_memory(trip):
    trip.given("CREATE TABLE ks.t (k int, c int, v blob, PRIMARY KEY (k, c))")
    trip.fill("INSERT INTO ks.t (k, c, v) VALUES (1, ?, 0x)", [(c,) for c in range(1000)])
    trip.fill(
        "INSERT INTO ks.t (k, c, v) VALUES (1, ?, ?)", [(c, bytes(900_000)) for c in range(1000, 1100)], at_once=2
    )
    trip("create")
    cost = measure([COMMAND, "copy", trip.cli.folder / "trip.yaml", "--dir", trip.directory, "--json"])
    assert json.loads(cost.stdout)["tables"][0]["rows_written"] == 1100
    assert cost.peak_megabytes < 300


def test_failures_spread_over_a_rows_many_statements_do_not_reject_it(trip, rehearse):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, m map<int, int>)")
    trip.fill("UPDATE ks.t USING TTL ? SET m[?] = 1 WHERE k = 1", [(5000 + 20 * n, n) for n in range(60)])
    target = rehearse()
    trip.playbook(target=target.url)
    trip("create")
    target.faults.set("server_error=0.35")
    trip("copy")
    assert target.faults.counts["server_error"] > 12
    trip.assert_same("t")


def test_rows_that_the_target_refuses_stay_rejected_and_hold_up_no_others(trip):
    trip.given("CREATE TABLE ks.t (k int, c int, v text, PRIMARY KEY (k, c))")
    rows = [(c, "x" * (66_000 if c < 80 else 1)) for c in range(90)]
    trip.fill("INSERT INTO ks.t (k, c, v) VALUES (1, ?, ?)", rows, at_once=8)
    trip("create")
    trip.on(trip.backend, "CREATE INDEX ON ks.t (v)")  # which refuses so long a value
    for _ in range(2):
        assert pick(trip("copy", code=1)["t"], "rows_read", "rows_written", "rows_rejected") == (90, 10, 80)
        assert len(trip.files("rejects", "t")) == 80


def test_credentials_that_run_out_stop_the_run_resumably(trip, rehearse):
    plain(trip, 3000)
    target = rehearse()
    trip.playbook(target=target.url, write_units=50, retry_seconds=3)
    trip("create")
    keys, ends = target.temporary_credentials(12), time.time() + 12
    running = trip.start("copy", env=keys)
    running.wait_until(lambda: time.time() > ends)
    target.drop_connections()
    result = running.wait()
    assert result.code == 3 and "credentials" in result.stderr
    assert not any(
        keys[name] in result.stdout + result.stderr for name in ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
    )
    assert trip("copy", "--write-units", 3000)["t"]["rows_written"] == 3000


def test_counters_wait_out_an_increment_that_may_still_land(trip, rehearse):
    """The first increment times out, and is applied a second later."""
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, a counter); UPDATE ks.t SET a = a + 7 WHERE k = 1")
    target = rehearse()
    trip.playbook(target=target.url, settle_seconds=5)
    trip("create")
    trip("copy", "--fraction", 1e-9)  # which writes the target's own record, and no row
    target.faults.inject("throttle")
    running = trip.start("copy")
    running.wait_until(lambda: target.faults.counts["throttle"])
    time.sleep(1)
    trip.on(trip.backend, "UPDATE ks.t SET a = a + 7 WHERE k = 1")
    assert running.wait().code == 0
    trip.assert_same("t")
