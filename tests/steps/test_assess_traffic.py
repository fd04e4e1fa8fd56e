"""What `assess` and `audit` make of real traffic. The driver and the rehearsal target's meter judge it."""

import struct
import time
from collections import Counter

import pytest
from cassandra import InvalidRequest

from migrate.steps.assess import AssessOptions, assess
from migrate.steps.audit import audit
from tests.querylog import application
from tests.querylog.application import KEYSPACE, LOGS, SCHEMA, SECRET
from tests.querylog.writer import START_MS, record, write_log
from tests.support.commit_logs import follow_section
from tests.support.rehearsal import service_session

EVENTS = "CREATE TABLE ks.events (k int, c int, v blob, PRIMARY KEY (k, c));"
INSERT = "INSERT INTO ks.events (k, c, v) VALUES (?, ?, ?)"


def insert(key, row, size=10):
    return INSERT, [struct.pack(">i", key), struct.pack(">i", row), bytes(size)]


def assessed(folder, records, schema=EVENTS, **options):
    (folder / "schema.cql").write_text(schema)
    logs = [write_log(folder / "logs" / "a.cq4", records)] if records else []
    return assess(AssessOptions(schema=[folder / "schema.cql"], **{"query_log": logs} | options), folder / "out")


def test_the_refusals_and_write_units_of_a_real_log_are_those_of_the_rehearsal_target(
    cli, rehearse, target, keyspace_name
):
    target.create_keyspace(keyspace_name)
    for table in application.TABLES:
        target.session.execute(table.replace("TABLE ", f"TABLE {keyspace_name}."))
    rehearsal, refused = rehearse(), []
    with service_session(rehearsal.url, rehearsal.env) as session:
        session.set_keyspace(keyspace_name)
        sender = application.Sender(session, keyspace_name)
        for request in application.requests():
            try:
                sender.send(request)
            except InvalidRequest:
                refused.append(request)
    meter = rehearsal.stats()
    assert refused == [request for request in application.requests() if request.refused_by]
    by_rule = Counter()
    for entry in meter["refused"]:
        by_rule[entry["rule"]] += entry["count"]

    (cli.folder / "schema.cql").write_text(SCHEMA)
    for version in ("4.1", "5.0"):
        ran = cli("audit", "--query-log", LOGS / f"{version}.cq4.gz", "--schema", "schema.cql", "--json")
        traffic = ran.json["traffic"]
        assert ran.code == 1 and SECRET not in ran.stdout + ran.stderr
        assert (traffic["requests"], traffic["refused"]) == (len(list(application.requests())), len(refused))
        assert traffic["refused_by_rule"] == by_rule
        assert traffic["write_units"] == meter["write_units"]
        assert {each["rule"] for each in ran.json["findings"] if each["severity"] == "blocker"} == set(by_rule)
        assert len({each["statement"] for each in traffic["statements"]}) == len(traffic["statements"])
        assert not traffic["unchecked"]

    printed = cli("audit", "--query-log", LOGS / "4.1.cq4.gz", LOGS / "5.0.cq4.gz")
    assert "could not be checked in full" in printed.stdout and "A logged batch cannot delete a range" in printed.stdout


def test_the_report_opens_with_the_share_of_refused_requests_and_shows_no_value(cli):
    (cli.folder / "schema.cql").write_text(SCHEMA)
    ran = cli("assess", "--schema", "schema.cql", "--query-log", LOGS / "5.0.cq4.gz")
    requests = list(application.requests())
    # The suggested playbook turns TTL on.
    share = sum(each.refused_by not in (None, "ttl-setting") for each in requests) / len(requests)
    headline = f"The application will not run as it is: Keyspaces would refuse {share:.1%} of its requests"

    assert ran.code == 1 and headline in ran.stdout
    files = {path.name: path.read_text() for path in (cli.folder / "migration").rglob("*.*")}
    assert files["report.html"].partition("<h2>")[2].startswith(headline)
    assert "  carts:\n    enable_ttl: true" in files[f"{KEYSPACE}.yaml"]
    assert not any(SECRET in text for text in (ran.stdout, *files.values()))


def test_rates_peaks_and_hot_keys_are_added_up_over_the_logs_of_all_nodes(tmp_path):
    for node in range(2):  # In the sixth second, each node takes 300 writes of two units to one key.
        steady = [record(START_MS + 100 * step, insert(1000 * node + step, 0)) for step in range(101)]
        burst = [record(START_MS + 5_001 + step, insert(424242, step, 1500)) for step in range(300)]
        write_log(tmp_path / "logs" / f"node{node}" / "a.cq4", [*steady[:51], *burst, *steady[51:]])

    result = assessed(tmp_path, None, query_log=[tmp_path / "logs"])
    found, (table,) = result.to_json(), result.to_json()["tables"]

    assert (found["traffic"]["nodes"], found["rates"]["seconds"]) == (2, 10)
    assert table["write_units_per_second"] == (202 + 1200) / 10 and table["read_units_per_second"] == 0
    assert found["traffic"]["peak"] == {"requests": 620, "write_units": 1220, "read_units": 0}
    assert found["connections"]["total"] == 2
    assert found["traffic"]["monthly_on_demand"] == pytest.approx(140.2 * 3600 * 730 * 0.625e-6, abs=0.01)
    assert [(each["peak_units_per_second"], each["key"]) for each in found["traffic"]["hot_keys"]] == [(1200, None)]
    assert "424242" not in str(found) + (tmp_path / "out" / "report.html").read_text()
    assert "- shard: {column: bucket, buckets: 3}" in (tmp_path / "out" / "playbooks" / "ks.yaml").read_text()
    assert "slow its busiest requests" in found["application"]["headline"]

    (tmp_path / "workload.yaml").write_text("nodes: 6\n")
    options = {"query_log": [tmp_path / "logs"], "workload": tmp_path / "workload.yaml", "show_values": True}
    found = assessed(tmp_path, None, **options).to_json()
    assert found["tables"][0]["write_units_per_second"] == pytest.approx(3 * 140.2)
    assert found["traffic"]["hot_keys"][0]["key"] == "k = 424242"


def test_the_application_is_said_to_run_only_if_all_its_requests_were_seen_and_checked(tmp_path):
    good = [record(START_MS + step, insert(step, 0)) for step in range(20)]
    unknown_table = record(START_MS, ("SELECT * FROM ks.other", ()))
    view = (
        "CREATE MATERIALIZED VIEW ks.by_c AS SELECT * FROM ks.events WHERE k IS NOT NULL AND c IS NOT NULL PRIMARY "
        "KEY (c, k);"
    )
    of_view = record(START_MS, ("SELECT * FROM ks.by_c WHERE c = 1", ()))
    (tmp_path / "app.cql").write_text("TRUNCATE ks.events;")

    def outcome(records, **options):
        result = assessed(tmp_path, records, **options)
        return result.application.will_run, result.exit_code

    assert outcome(good) == (True, 0)
    assert outcome(None) == (None, 0)
    assert "was not seen" in (tmp_path / "out" / "report.html").read_text().partition("<h2>")[2][:60]
    assert outcome([record(START_MS, ("SELECT * FROM system.local", ()))]) == (None, 0)
    assert outcome([*good, unknown_table]) == (None, 0)
    assert outcome([*good[:5], b"damage!!", *good[5:]]) == (None, 1)
    assert outcome(good, queries=[tmp_path / "app.cql"]) == (False, 1)
    assert outcome([*good, record(START_MS, insert(1, 1), level="LOCAL_ONE")]) == (False, 1)
    assert outcome([*good, of_view], schema=EVENTS + view)[0]
    tables = assessed(tmp_path, [*good, of_view], schema=EVENTS + view).to_json()
    assert tables["lookups"][0]["writes_per_second"] == 20 and tables["lookups"][0]["reads_per_second"] == 1


def test_syntax_that_keyspaces_probably_refuses_leaves_the_verdict_open(tmp_path):
    good = [record(START_MS + step, insert(step, 0)) for step in range(3)]
    verdict = assessed(tmp_path, [*good, record(START_MS, ("SELECT DISTINCT k FROM ks.events", ()))]).application
    assert verdict.will_run is None and "would probably refuse 25% of its requests" in verdict.headline
    assert "in doubt" in (tmp_path / "out" / "report.html").read_text()

    verdict = assessed(tmp_path, [*good, record(START_MS, ("DELETE FROM ks.events WHERE k = 1", ()))]).application
    assert verdict.will_run and "Deletes of a range are 25%" in verdict.detail


def test_the_toolkits_own_scans_are_not_taken_for_the_application(tmp_path):
    scan = "SELECT k, c, v, WRITETIME(v), token(k) FROM ks.events WHERE token(k) > 1 AND token(k) <= 2"
    own = [scan, *(f"SELECT k FROM ks.events WHERE token(k) {each}" for each in ("= 1", ">= 1 AND token(k) <= 2"))]
    records = [record(START_MS, insert(1, 1)), *(record(START_MS, (each, ()), level="QUORUM") for each in own)]
    found = assessed(tmp_path, records).to_json()
    assert (found["application"]["will_run"], found["traffic"]["requests"]) == (True, 1)
    assert "Left out: 3 logged reads in the form of this toolkit's own scans." in found["notes"]

    others = ["SELECT token(k), v FROM ks.events", "SELECT token(k) FROM ks.events WHERE k = 1"]
    records = [record(START_MS, (scan, ()), keyspace="ks"), *(record(START_MS, (each, ())) for each in others)]
    assert assessed(tmp_path, records).to_json()["traffic"]["requests"] == 3


def test_logs_of_nodes_that_cover_different_times_are_pointed_out(tmp_path):
    for node in range(2):
        times = range(START_MS + 25_000 * node, START_MS + 25_000 * node + 60_000, 500)
        write_log(tmp_path / "logs" / f"{node}.cq4", (record(each, insert(node, 0)) for each in times))
    notes = assessed(tmp_path, None, query_log=[tmp_path / "logs"]).to_json()["notes"]
    assert any("each about 72% of the whole" in note for note in notes)


def test_an_audit_of_a_log_with_nothing_to_check_does_not_pass(tmp_path):
    log = write_log(tmp_path / "a.cq4", [record(START_MS, insert(1, 1))])
    assert [audit([], keyspace=name, query_log=[log]).exit_code for name in ("ks", "typo")] == [0, 3]


def test_a_live_cluster_needs_no_workload_file_and_a_stated_size_is_used(trip):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v text); CREATE TABLE ks.idle (k int PRIMARY KEY)")
    (trip.cli.folder / "workload.yaml").write_text("tables: {t: {rows: 5000000000}}\n")
    flags = ("--keyspace", trip.keyspace, "--workload", "workload.yaml", "--observe", "2", "--json")
    command, session, sent = trip.cli.start("assess", "--source", trip.source.url, *flags), trip.source.session, 0
    while command.process.poll() is None and "Counting" not in command.stderr:
        session.execute(f"INSERT INTO {trip.keyspace}.t (k, v) VALUES (0, '{'x' * 1500}')")
        command.wait_until(lambda: "Counting" in command.stderr)
    while command.process.poll() is None:
        for _ in range(2):
            session.execute(f"SELECT * FROM {trip.keyspace}.t WHERE k = 0")
        session.execute(f"INSERT INTO {trip.keyspace}.t (k, v) VALUES ({(sent := sent + 1) % 50}, '{'x' * 1500}')")
        time.sleep(0.02)

    found = command.wait().json
    idle, table = sorted(found["tables"], key=lambda each: each["name"])
    assert found["rates"]["source"] == "node counts" and found["rates"]["seconds"] >= 2
    assert idle["write_units_per_second"] == idle["read_units_per_second"] == 0
    assert table["reads_per_second"] == pytest.approx(2 * table["writes_per_second"], rel=0.5)
    assert table["write_units_per_second"] == pytest.approx(2 * table["writes_per_second"], abs=0.02) != 0
    assert table["peak"]["writes_per_second"] >= table["writes_per_second"]
    assert table["rows"] == 5e9 and table["backfill_write_units"] == 1e10
    assert found["copy"]["paces"][0]["seconds"] > 1e10 / 40_000
    assert any("counts a batch's rows in one partition as one write" in note for note in found["notes"])
    assert any("5,000,000,000 rows by the workload file" in note for note in found["notes"])

    report = (trip.directory / "report.html").read_bytes()
    playbook = trip.directory / "playbooks" / f"{trip.keyspace}.yaml"
    trip.cli("run", playbook, "--target", trip.backend.url, "--dry-run")
    assert (trip.directory / "report.html").read_bytes() == report
    assert len(list(trip.directory.glob("reports/*-assessment-*.html"))) == 1


def test_the_commit_logs_of_an_old_cluster_give_the_size_of_its_writes_and_its_hottest_key(trip_from, source311):
    trip = trip_from(source311)
    trip.given("CREATE TABLE ks.t (k int, c int, v text, PRIMARY KEY (k, c)); CREATE TABLE ks.idle (k int PRIMARY KEY)")
    trip.fill("INSERT INTO ks.t (k, c, v) VALUES (?, 0, 'small')", [(key,) for key in range(1, 50)])
    trip.playbook(follow=follow_section(trip.cli.folder, source311))
    flags = ("--keyspace", trip.keyspace, "--playbook", "trip.yaml", "--observe", "1", "--json")
    command = trip.cli.start("assess", "--source", source311.url, *flags)
    command.wait_until(lambda: "Reading the commit logs" in command.stderr)
    insert = source311.session.prepare(f"INSERT INTO {trip.keyspace}.t (k, c, v) VALUES (0, 0, ?)")
    while command.process.poll() is None:
        source311.session.execute(insert, ["x" * 200_000])
        time.sleep(0.1)

    found = command.wait().json
    idle, table = sorted(found["tables"], key=lambda each: each["name"])
    assert found["rates"]["source"] == "commit log" and idle["write_units_per_second"] == 0
    assert table["write_units_per_second"] == pytest.approx(196 * table["writes_per_second"], abs=1) != 0
    assert table["read_units_per_second"] is None
    is_hot = any(each["rule"] == "hot-partition" for each in found["findings"])
    assert is_hot == (table["peak"]["write_units_per_second"] > 1_000)
    assert not list((trip.cli.folder / "spool").rglob("lock"))


def test_ttl_deletes_are_not_shown_as_free_where_neither_rows_nor_writes_were_seen(tmp_path):
    (tmp_path / "workload.yaml").write_text("tables: {ks.events: {writes_per_second: 100, row_bytes: 200}}\n")

    def shown(records):
        assessed(tmp_path, records, workload=tmp_path / "workload.yaml")
        return (tmp_path / "out" / "report.html").read_text().partition("TTL deletes</td>")[2].partition("</td>")[0]

    assert "The inputs do not tell" in shown(None)
    assert shown([record(START_MS, insert(1, 1))]).endswith("$0")
