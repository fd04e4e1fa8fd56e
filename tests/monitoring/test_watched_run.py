"""Real commands, watched through their log, their hooks, their metrics and a real Prometheus."""

import json
import re
import signal

from migrate.monitoring.metrics import METRICS, PREFIX
from tests.support.prometheus import DEPLOY, get, running_prometheus

KEY, VALUE, PASSWORD = "planted-key", "planted-value", "planted-password"
RECORD = 'echo "$KEYSPACES_MIGRATE_EVENT:$KEYSPACES_MIGRATE_CAUSE" >> ran; { env; echo "$0 $*"; } >> seen'
HOOKS = dict.fromkeys(("stalled", "recovered", "ready", "failed"), RECORD)
TRANSFORM = """
from migrate.plan.rows import RowTransform

class Number(RowTransform):
    def row(self, row):
        int(row["v"])  # which fails, with an error that quotes the value
"""
ONLY_WHILE_FOLLOWING = {PREFIX + "gaps", PREFIX + "pending_keys"}


def events(trip):
    return [json.loads(line) for line in (trip.directory / "events.jsonl").read_text().splitlines()]


def hooks_run(trip):
    path = trip.cli.folder / "ran"
    return path.read_text().split() if path.exists() else []


def dashboard_queries():
    panels = json.loads((DEPLOY / "grafana-dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [each.replace("$keyspace", ".+").replace("$__rate_interval", "5m") for each in queries]


def test_a_stall_is_seen_everywhere_and_nothing_names_a_row(trip, flaky, tmp_path_factory):
    trip.given("CREATE TABLE ks.t (k text PRIMARY KEY, v text)")
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, ?)", [(f"{KEY}-{k}", VALUE) for k in range(200)])
    source, env = flaky(trip.source), {"KEYSPACES_MIGRATE_SOURCE_PASSWORD": PASSWORD, "A_COPY": f"x{PASSWORD}"}
    (trip.cli.folder / "numeric.py").write_text(TRANSFORM)
    trip.given(f"CREATE TABLE ks.u (k text PRIMARY KEY, v text); INSERT INTO ks.u (k, v) VALUES ('{KEY}', '{VALUE}')")
    trip.playbook(tables={"u": {"transforms": [{"python": {"file": "numeric.py", "class": "Number"}}]}}, workers=1)
    trip.playbook(source=source.url.replace("//", "//reader@"), hooks=HOOKS | {"started": f"{RECORD}; exit 9"})
    trip("create", env=env)
    copied = trip("copy", "--report", code=1, env=env)
    assert KEY in str(copied["u"]["rejects"]) and VALUE in str(copied["u"]["rejects"])

    trip.playbook(stall_seconds=1, retry_seconds=600)
    running = trip.start("sync", "--pause", 1, "--metrics", 0, env=env)
    address = running.wait_until(lambda: re.search(r"Metrics: http://(127\.0\.0\.1:\d+)/", running.stderr))[1]
    with running_prometheus(tmp_path_factory.mktemp("prometheus"), address) as prometheus:
        running.wait_until(lambda: "ready:" in hooks_run(trip), timeout=200)
        source.faults.fail_reads = bool  # which is true of a scan, since it has values
        running.wait_until(lambda: "MigrationStalled" in prometheus.firing(), timeout=200)
        running.wait_until(lambda: get(f"http://{address}/healthz")[0] == 503)
        (stall,) = running.wait_until(lambda: trip.status()["keyspaces"][0]["stalls"])
        assert stall["cause"] == "no_progress"
        scraped = get(f"http://{address}/metrics")[1]
        source.faults.fail_reads = None
        running.wait_until(lambda: "MigrationStalled" not in prometheus.firing(), timeout=200)
        running.wait_until(lambda: get(f"http://{address}/healthz")[0] == 200)

        firing = prometheus.firing()
        assert firing["MigrationRejectedRows"] == f"The target could not hold 1 of the rows of {trip.keyspace}.u."
        assert "MigrationHookFailed" in firing
        (rows,) = prometheus.query(f'{PREFIX}table_rows_copied{{table="{trip.keyspace}.t"}}')
        assert int(rows["value"][1]) == trip.count(trip.backend, "t") == 200
        for query in dashboard_queries():
            (name,) = re.findall(rf"{PREFIX}\w+", query)
            assert name.removeprefix(PREFIX) in METRICS
            found = prometheus.query(f"last_over_time(({query})[5m:500ms])")
            assert found or name in {*ONLY_WHILE_FOLLOWING, PREFIX + "pass_remaining_seconds"}, query

    running.wait_until(lambda: trip.status()["keyspaces"][0]["progress"]["activity"] == "waiting for the next pass")
    running.signal(signal.SIGTERM)
    stopped = running.wait()
    assert stopped.code == stopped.json["exit_code"] == 130

    trip("verify", "--table", "absent", code=2, env=env)
    status = trip.cli("status", "--report")
    assert "`verify` was refused" in status.stdout and "copying at" in status.stdout

    ends = [(each["command"], each["event"], each["exit_code"]) for each in events(trip) if each["exit_code"]]
    assert ends == [("copy", "finished", 1), ("sync", "finished", 130), ("verify", "failed", 2)]
    ran = hooks_run(trip)
    assert (ran.count("started:"), ran.count("ready:"), ran[-1]) == (3, 1, "failed:refused")
    assert ran.count("stalled:no_progress") == ran.count("recovered:no_progress") > 0
    reports = [path.read_text() for path in (trip.directory / "reports").iterdir()]
    assert sorted(re.search("<h2>(.*?)</h2>", each)[1] for each in reports) == [
        "Finished copy, which needs attention",
        "Needs attention",
    ]
    for text in (scraped, str(events(trip)), (trip.cli.folder / "seen").read_text(), *reports):
        assert trip.keyspace in text and "planted" not in text


def test_a_hook_that_hangs_holds_up_no_row_of_any_playbook(trip_from, source, cli):
    trips = [trip_from(source, suffix=suffix) for suffix in "ab"]
    for trip in trips:
        trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int); INSERT INTO ks.t (k, v) VALUES (1, 1)")
        hooks = {"started": "until [ -e go ]; do sleep 0.2; done", "timeout_seconds": 600}
        trip.playbook(steps=["create", "copy"], workers=1, hooks=hooks)
        (cli.folder / "trip.yaml").rename(cli.folder / f"{trip.keyspace}.yaml")
    running = cli.start("run", *(f"{each.keyspace}.yaml" for each in trips), "--metrics", 0)
    log = trip.directory / "events.jsonl"
    running.wait_until(lambda: log.exists() and log.read_text().count('"finished"') == 2, timeout=200)
    (cli.folder / "go").touch()
    assert running.wait().code == 0
    for each in trips:
        each.assert_same("t")
        assert [event["event"] for event in events(trip) if event["keyspace"] == each.keyspace][:2] == [
            "started",
            "finished",
        ]
