"""The parts of monitoring, without a cluster."""

import json
import random
import socket
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from migrate.config.playbook import load_playbook
from migrate.errors import IncompleteError, InputError
from migrate.monitoring import event_log, hook_queue
from migrate.monitoring.event_log import EventLog, read_events
from migrate.monitoring.events import EventStream
from migrate.monitoring.metrics import MigrationCollector
from migrate.monitoring.metrics_server import parse_address, serving_metrics
from migrate.monitoring.pass_watcher import PassWatcher
from migrate.state.directory import Workspace
from migrate.state.live import HELD_BY_BUDGET, Progress
from migrate.steps.context import Migration
from migrate.steps.monitor import monitored
from tests.support.clock import FakeClock
from tests.support.prometheus import DEPLOY, get, program


def migration_in(folder, keyspace="shop", **hooks):
    path = folder / "shop.yaml"
    path.write_text(json.dumps({"source": "cassandra://127.0.0.1", "keyspace": keyspace, "hooks": hooks}))
    return Migration(load_playbook(path), folder)


def logging_to(folder, warn=pytest.fail):
    events = EventStream("shop")
    events.listeners.append(EventLog(Workspace(folder), "shop", "sync", warn))
    return events


def messages(folder):
    return [each["message"] for each in read_events(Workspace(folder), "shop")]


def test_the_text_of_errors_notices_and_waits_goes_nowhere(tmp_path):
    migration = migration_in(tmp_path, stalled="env >> seen", failed="env >> seen")
    with pytest.raises(IncompleteError), monitored(migration, "copy"):
        migration.notify("The row with k = 'planted' was left.")
        migration.events.stalled("node", "A node is down.", detail="It was reading k = 'planted'.")
        raise IncompleteError("Cannot read k = 'planted'.")
    seen, log = (tmp_path / "seen").read_text(), (tmp_path / "events.jsonl").read_text()
    assert "KEYSPACES_MIGRATE_CAUSE=node" in seen and "KEYSPACES_MIGRATE_EXIT_CODE=3" in seen
    assert len(log.splitlines()) == 3 and "planted" not in seen + log


def test_a_backlog_of_hooks_is_bounded_and_the_failure_is_still_told(tmp_path, monkeypatch):
    monkeypatch.setattr(hook_queue, "_SECONDS_AT_EXIT", 0)
    migration = migration_in(tmp_path, stalled="sleep 600", failed="touch told")
    with pytest.raises(KeyError), monitored(migration, "sync"):
        for table in range(150):
            migration.events.stalled("held", "Held.", table=str(table))
        raise KeyError
    assert (tmp_path / "told").exists()
    assert sum("later ones are skipped" in each for each in messages(tmp_path)) in (1, 2)


def test_the_log_is_bounded_and_keeps_the_latest_events(tmp_path, monkeypatch):
    monkeypatch.setattr(event_log, "MOST_BYTES", 2000)
    streams = logging_to(tmp_path), logging_to(tmp_path)
    for number in range(200):
        streams[number % 2].notice(str(number))
    sizes = [path.stat().st_size for path in tmp_path.glob("events*.jsonl")]
    assert len(sizes) == 4 and max(sizes) <= 2000
    kept = messages(tmp_path)
    assert len(kept) > 30 and kept == [str(number) for number in range(200 - len(kept), 200)]


def test_damage_to_the_log_costs_only_its_own_lines(tmp_path):
    events, path, dice = logging_to(tmp_path), tmp_path / "events.jsonl", random.Random(0)
    events.notice("first")
    whole = path.read_bytes()
    for number in range(100):
        with path.open("ab") as file:
            file.write(dice.choice([whole[: dice.randrange(len(whole) - 2)], dice.randbytes(20), b"[1]", b"[" * 5000]))
        events.notice(str(number))
    assert messages(tmp_path) == ["first", *map(str, range(100))]


def test_events_wait_for_a_folder_that_can_be_written(tmp_path):
    warnings, folder = [], tmp_path / "migration"
    events = logging_to(folder, warnings.append)
    events.notice("one")
    assert not folder.exists()
    (folder / "events.jsonl").mkdir(parents=True)
    events.notice("two")
    events.notice("three")
    (folder / "events.jsonl").rmdir()
    events.notice("four")
    assert (len(warnings), messages(folder)) == (1, ["one", "two", "three", "four"])


@pytest.mark.parametrize(
    ("progress", "is_paused", "stalls"),
    [
        (Progress("copy", rows=5, units=4), False, True),
        (Progress("copy", rows=5, units=4), True, False),
        (Progress("copy", rows=5, units=4, held_by=HELD_BY_BUDGET), False, False),
        (Progress("waiting for the next pass"), False, False),
    ],
)
def test_only_a_pass_that_should_be_moving_can_stall(progress, is_paused, stalls):
    events, clock = EventStream("shop"), FakeClock()
    watch = PassWatcher(events, 90, lambda: is_paused, clock)
    for seconds, expected in ((0, False), (89, False), (2, stalls)):
        clock.sleep(seconds)
        watch(progress)
        assert bool(events.stalls) == expected
    for later in (None, Progress("copy", rows=5, units=4), Progress("copy", rows=8, units=4)):
        watch(later)
    assert (events.stalls, watch.totals["rows"]) == (set(), 3)


def test_names_stay_text_in_the_metrics_and_every_gauge_is_served(tmp_path):
    name, collector = 'sh"op\\\n}é', MigrationCollector()
    migration = migration_in(tmp_path, name)
    with serving_metrics("0", collector) as url, monitored(migration, "follow", collector):
        gauges = {"ready": True, "predicted_freeze_seconds": 4, "gaps": 2, "pending_keys": 7}
        migration.events.set_gauges(**gauges, lag_seconds=1000)
        text = get(url)[1]
        assert [get(url.replace("metrics", path))[0] for path in ("healthz", "other")] == [200, 404]
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    found = {
        each.name.removeprefix("keyspaces_migrate_"): each.value for each in samples if name in each.labels.values()
    }
    assert (
        url.startswith("http://127.0.0.1:") and found.items() >= gauges.items() and 1000 < found["lag_seconds"] < 1300
    )
    checked = subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), capture_output=True)
    assert checked.returncode == 0, checked.stderr


def test_an_address_is_read_or_refused_clearly():
    given = "9464", ":9464", "0.0.0.0:1", "[::1]:2"
    assert list(map(parse_address, given)) == [("127.0.0.1", 9464)] * 2 + [("0.0.0.0", 1), ("::1", 2)]
    dice = random.Random(0)
    for _ in range(2000):
        text = "".join(dice.choices("09:[]a./ é٣", k=dice.randrange(9)))
        try:
            host, port = parse_address(text)
        except InputError:
            continue
        assert host and port == int(text.rpartition(":")[2]) < 2**16
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(InputError, match="a free port"):
        serving_metrics(str(taken.getsockname()[1]), MigrationCollector()).__enter__()


def test_each_alert_waits_its_time_and_clears(tmp_path):
    """Prometheus's own tool runs the rules over hours of made-up samples, one a minute."""
    cases = {
        "MigrationStalled": ("keyspaces_migrate_stall", 1, 0),
        "MigrationNotRunning": ('up{job="keyspaces-migrate"}', 0, 2),
        "MigrationBehind": ("keyspaces_migrate_lag_seconds", 901, 10),
        "MigrationHasGaps": ("keyspaces_migrate_gaps", 1, 60),
        "MigrationPaused": ("keyspaces_migrate_paused", 1, 60),
    }

    def firing(alert, minute, count):
        expression = f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)'
        return {"expr": expression, "eval_time": f"{minute}m", "exp_samples": [{"labels": "{}", "value": count}]}

    tests = [
        {
            "interval": "1m",
            "input_series": [{"series": series, "values": f"{int(not bad)}x4 {bad}x70 {int(not bad)}x5"}],
            "promql_expr_test": [firing(alert, 4 + wait, 0), firing(alert, 5 + wait, 1), firing(alert, 77, 0)],
        }
        for alert, (series, bad, wait) in cases.items()
    ]
    (tmp_path / "tests.yml").write_text(json.dumps({"rule_files": [str(DEPLOY / "alerts.yml")], "tests": tests}))
    done = subprocess.run(
        [program("promtool"), "test", "rules", tmp_path / "tests.yml"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
