"""Real Spark: in local mode, and as a standalone cluster whose executor and driver are killed."""

import os
import re
import secrets
import shutil
import signal
import subprocess
import threading
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from migrate.state.journal import read_journal
from migrate.state.units import Task
from tests.support.s3 import moto_server
from tests.support.spark import can_hide_folders, configure_spark, spark_cluster, spark_home
from tests.support.trips import pick

ROWS, COUNTERS, BUDGET = 9000, 300, 250


def prepare(trip, rehearse, rows):
    """Returns the target, and the variables that log in to both sides."""
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int); CREATE TABLE ks.c (k int PRIMARY KEY, n counter)")
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, ?)", [(k, k) for k in range(rows)])
    trip.fill("UPDATE ks.c SET n = n + ? WHERE k = ?", [(k + 1, k) for k in range(COUNTERS)])
    target = rehearse()
    # Each process has a working folder of its own, so only the driver finds a file by this name.
    shutil.copy(target.endpoint.ca, trip.cli.folder / "ca.pem")
    url = str(replace(target.endpoint, ca=Path("/proc/self/cwd/ca.pem")))
    trip.playbook(source=trip.source.url.replace("//", "//reader@"), target=url, engine="spark", settle_seconds=2)
    logins = target.temporary_credentials(3600) | {"KEYSPACES_MIGRATE_SOURCE_PASSWORD": secrets.token_hex(16)}
    trip("create", env=logins)
    return target, logins


@pytest.mark.timeout(900)
def test_every_step_runs_under_spark_submit(trip, rehearse, tmp_path_factory):
    _, logins = prepare(trip, rehearse, 300)
    folder = tmp_path_factory.mktemp("spark")
    printed = submit_every_step(trip, configure_spark(folder, "local[1]") | logins)
    assert_moved(trip, 300, folder, logins, printed, steps=4)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_killed_executor_and_a_killed_driver_lose_nothing(trip, rehearse, tmp_path_factory):
    target, logins = prepare(trip, rehearse, ROWS)
    with spark_cluster(tmp_path_factory.mktemp("spark")) as cluster:
        env = cluster.env | logins
        running = trip.start("copy", "--write-units", BUDGET, env=env, fresh=True)

        def written():
            return target.stats()["write_units"]

        def workers():
            return cluster.processes("migrate.engines.remote.worker_main")

        running.wait_until(lambda: len(workers()) == 2 and written() > COUNTERS + 4 * BUDGET, timeout=300)
        executors = cluster.processes("CoarseGrainedExecutorBackend")
        assert len(executors) == 2
        for process in cluster.processes(""):
            assert not any(value in str([process.cmdline(), process.environ()]) for value in hidden(logins))
        before = workers()
        busiest = max(before, key=lambda worker: len(worker.net_connections()))
        (doomed,) = set(executors) & set(busiest.parents())
        doomed.kill()
        running.wait_until(lambda: not all(each.is_running() for each in before))
        stood = places(trip)
        running.wait_until(lambda: len(set(workers()) - set(before)) == 1 and len(workers()) == 2, timeout=300)
        running.wait_until(lambda: not stood & places(trip), timeout=300)  # the lost worker's ranges move again too
        last = workers()
        running.signal(signal.SIGKILL)
        running.process.wait()
        assert not psutil.wait_procs(last, timeout=60)[1]
        assert trip.count(trip.backend, "t") < ROWS
        timeline = target.stats()["timeline"]
        offered, width = timeline["offered"], round(5 / timeline["step_seconds"])
        assert max(sum(offered[at : at + width]) for at in range(len(offered))) <= 5 * BUDGET * 1.1

        printed = submit_every_step(trip, env)
    assert_moved(trip, ROWS, cluster.folder, logins, running.stderr + printed, steps=1 + 4)
    assert {"stderr", "Worker.log"} <= {path.name for path in cluster.folder.rglob("*")}


@pytest.mark.long
@pytest.mark.timeout(900)
def test_executors_compare_through_s3_although_one_is_killed_in_the_join(trip, s3, bucket, tmp_path_factory):
    if not can_hide_folders():
        pytest.skip("needs a mount namespace, to keep the driver's disk from the executors")
    rows, url, on_driver = 40_000, f"s3://{bucket}/move", tmp_path_factory.mktemp("driver")
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int)")
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, ?)", [(k, k) for k in range(rows)])
    trip.playbook(engine="spark")
    killed, by_driver, once = [], [], threading.Lock()

    def on_request(request):
        """Kills the executor of the first task that reads slices, and notes which fingerprints the driver moves."""
        if "/fingerprints/" not in request["PATH_INFO"] or request["REQUEST_METHOD"] not in ("GET", "PUT"):
            return
        asking = [each for each in cluster.processes("python") if has_port(each, int(request["REMOTE_PORT"]))]
        if not asking and not killed:
            by_driver.append(request["PATH_INFO"])
        elif "HTTP_RANGE" in request and once.acquire(blocking=False):
            killed.extend(set(cluster.processes("CoarseGrainedExecutorBackend")) & set(asking[0].parents()))
            for process in (*killed, asking[0]):
                process.kill()

    with spark_cluster(tmp_path_factory.mktemp("spark"), on_driver) as cluster, moto_server(on_request) as endpoint:
        secret = secrets.token_hex(16)
        env = cluster.env | {"AWS_ENDPOINT_URL_S3": endpoint, "AWS_SECRET_ACCESS_KEY": secret, "TMPDIR": on_driver}

        def run(command, code=0):
            return trip(command, "--dir", url, code=code, env=env | {"SPARK_LOCAL_DIRS": on_driver}, fresh=True)

        run("create")
        run("copy")
        trip.given("UPDATE ks.t SET v = -1 WHERE k IN (1, 2, 3); DELETE FROM ks.t WHERE k IN (4, 5)")
        trip.given(f"INSERT INTO ks.t (k, v) VALUES ({rows}, 0)")
        found = pick(run("verify", code=1)["t"], "source_rows", "missing", "extra", "different", "complete")
        assert found == (rows - 1, 1, 2, 3, True)
        assert len(killed) == 1 and not by_driver
        assert trip("sync", "--once", "--dir", url, env=env, fresh=True)
    trip.assert_same("t")
    events = "".join(path.read_text() for path in (cluster.folder / "events").rglob("events_*"))
    assert "ExecutorLostFailure" in events and "keyspaces-migrate comparison" in events
    assert not any(secret.encode() in path.read_bytes() for path in cluster.folder.rglob("*") if path.is_file())
    stored = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket, Prefix="move/state/")["Contents"]]
    assert not [key for key in stored if "/join/" in key or "/verify-" in key or "/sync-source/" in key]


def has_port(process, port):
    with suppress(psutil.Error):
        return any(each.laddr.port == port for each in process.net_connections())


def submit_every_step(trip, env):
    (trip.cli.folder / "move.py").write_text("from migrate.cli.entry import main\n\nmain()\n")
    trip.playbook(steps=["sample", "copy", "sync", "verify"], workers=1)
    submitted = subprocess.run(
        [spark_home() / "bin" / "spark-submit", "move.py", "run", "trip.yaml", "--write-units", "3500"],
        cwd=trip.cli.folder,
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert submitted.returncode == 0, submitted.stdout + submitted.stderr
    return submitted.stdout + submitted.stderr


def assert_moved(trip, rows, spark_folder, logins, printed, steps):
    trip.assert_same("t", "c")
    status = trip.status()["t"]
    assert pick(status, "rows_read", "rows_written", "complete") == (rows, rows, True)
    assert pick(status["verified"], "source_rows", "target_rows", "complete") == (rows, rows, True)
    assert (trip.directory / "samples" / f"{trip.keyspace}.t.parquet").exists()
    events = "".join(path.read_text() for path in (spark_folder / "events").rglob("events_*"))
    assert len(set(re.findall(r"keyspaces-migrate-[0-9a-f]{32}", events))) == steps  # each has a group of jobs
    files = [path for folder in (spark_folder, trip.directory) for path in folder.rglob("*") if path.is_file()]
    for text in [*map(Path.read_bytes, files), printed.encode()]:
        assert not any(value.encode() in text for value in hidden(logins))


def hidden(logins):
    return [value for name, value in logins.items() if name.endswith(("PASSWORD", "SECRET_ACCESS_KEY", "TOKEN"))]


def places(trip):
    """Where each unfinished range stands."""
    with read_journal(trip.directory, trip.keyspace) as journal:
        return {unit for unit, receipt in journal.units(Task("copy", f"{trip.keyspace}.t")) if not receipt.done}
