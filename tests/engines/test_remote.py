"""Workers that connect over TCP. Threads of the test take the place of Spark's tasks."""

import asyncio
import pickle
import queue
import ssl
import struct
import sys
import threading
import time
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from io import BytesIO
from types import SimpleNamespace

import psutil
import pyarrow.parquet as pq
import pytest

from migrate.config.playbook import load_playbook
from migrate.engines import checkpoints
from migrate.engines.coordinator import supervisor
from migrate.engines.remote import spark
from migrate.engines.remote.parts import run_part
from migrate.engines.remote.task import TaskReply, run_task
from migrate.engines.remote.tls import certificate_in, new_identity, tls_context
from migrate.engines.remote.workers import RemoteWorkers
from migrate.errors import IncompleteError, InputError
from migrate.state.directory import open_directory
from migrate.state.journal import open_journal
from migrate.state.mirror import Mirror
from migrate.steps.context import Migration
from migrate.steps.copy import copy
from migrate.steps.cutover import cutover
from migrate.steps.rollback import Rollback, verify_reverse
from migrate.steps.sample import sample
from migrate.steps.sync import sync
from migrate.steps.verify import verify
from migrate.verify import table_join
from migrate.verify.options import VerifyOptions
from tests.support.trips import pick


class Threads:
    def __init__(self, run, folder=None):
        self.run, self.folder = run, folder

    def run_parts(self, bootstrap, work, numbers):
        """They run on an executor that has had no worker, and so is not trusted at first."""
        return [run_part(bootstrap, work, number, self.folder, self.folder) for number in numbers]

    def open(self):
        return "127.0.0.1", "127.0.0.1"

    def cancel(self):
        pass


@pytest.fixture
def on_threads(trip, monkeypatch, tmp_path_factory):
    """Runs a step with `engine: spark`. `disturb` is called once, on the worker, when that many rows have been read."""
    folder, other = (tmp_path_factory.mktemp("executor") for _ in range(2))
    monkeypatch.setattr(spark, "Spark", lambda: Threads(lambda bootstrap: run_task(bootstrap, folder), other))
    monkeypatch.setattr(supervisor, "_LEASE_SECONDS", 3)

    def run(step, disturb=None, after_rows=0, directory=None, kind=Migration, **keys):
        def watch(progress):
            nonlocal disturb
            if disturb and progress and progress.rows > after_rows:
                disturb(next(remote_workers()))
                disturb = None

        playbook = load_playbook(trip.cli.folder / "trip.yaml", engine="spark", **{"workers": 1} | keys)
        with open_directory(directory or trip.directory) as place, kind(playbook, place, watch=watch) as migration:
            return step(migration)

    return run


def remote_workers():
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            if "migrate.engines.remote.worker_main" in " ".join(child.cmdline()):
                yield child


def fill(trip, rows):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int)")
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, ?)", [(k, k) for k in range(rows)])


def test_a_frozen_worker_is_replaced_and_every_step_runs_remotely(trip, on_threads):
    fill(trip, 1500)
    trip("create")

    def freeze(worker):
        worker.suspend()
        threading.Timer(4, worker.resume).start()  # when its lease has ended

    (table,) = on_threads(copy, freeze, after_rows=50, write_units=300).tables
    assert (table.tally.counts["read"], table.tally.counts["written"]) == (1500, 1500)
    trip.assert_same("t")
    with open_journal(trip.directory, trip.keyspace) as journal:
        assert journal.record(table.name).doubtful

    trip.given("DELETE FROM ks.t WHERE k = 1; UPDATE ks.t SET v = 0 WHERE k = 2")
    assert on_threads(sync).exit_code == 0
    trip.assert_same("t")
    assert [row["primary_key"] for row in trip.files("deleted", "t")] == ["k = 1"]
    trip.on(trip.backend, "DELETE FROM ks.t WHERE k = 3")
    (check,) = on_threads(verify).tables
    assert (check.source_rows, check.target_rows, check.counts["missing"]) == (1499, 1498, 1)


@pytest.fixture
def in_s3(trip, bucket, monkeypatch):
    """A workspace in which even small tables are joined on the executors. `fetched` has what the driver downloads."""
    place, fetch = SimpleNamespace(url=f"s3://{bucket}/move", fetched=set()), Mirror.fetch_shared_files

    def noting(mirror, paths):
        place.fetched |= {path.parent.name for path in paths if path.name.endswith(".shared.parquet")}
        fetch(mirror, paths)

    monkeypatch.setattr(Mirror, "fetch_shared_files", noting)
    monkeypatch.setattr(table_join, "_FEWEST_ROWS", 100)
    fill(trip, 300)
    trip("create", "--dir", place.url)
    return place


def test_with_a_workspace_in_s3_no_fingerprint_comes_to_the_driver(trip, on_threads, in_s3, s3, bucket, monkeypatch):
    monkeypatch.setattr(checkpoints, "_FILES_PER_MERGE", 1)
    on_threads(copy, directory=in_s3.url)
    trip.given("DELETE FROM ks.t WHERE k IN (1, 2); UPDATE ks.t SET v = 0 WHERE k IN (3, 4, 5, 300)")
    assert on_threads(sync, directory=in_s3.url).exit_code == 0
    trip.assert_same("t")
    assert in_s3.fetched == {"join"}  # which has the keys that differ
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket=bucket, Prefix="move/state/")["Contents"]]
    baseline = [s3.get_object(Bucket=bucket, Key=key)["Body"].read() for key in keys if "/copy/" in key]
    stored = [int.from_bytes(key[4:]) for each in baseline for key in pq.read_table(BytesIO(each))["key"].to_pylist()]
    assert sorted(stored) == [0, *range(3, 301)]
    assert not [key for key in keys if "/join/" in key or "/sync-source/" in key]


@pytest.mark.long
def test_every_comparison_runs_on_the_executors_and_the_engines_can_take_turns(trip, on_threads, in_s3):
    trip("copy", "--dir", in_s3.url)
    trip.on(trip.backend, "DELETE FROM ks.t WHERE k = 6; UPDATE ks.t SET v = 0 WHERE k IN (7, 8)")
    (check,) = on_threads(lambda each: verify(each, VerifyOptions(repair=True)), directory=in_s3.url).tables
    assert pick(check.found, "missing", "extra", "different") == (1, 0, 2)
    trip.given("DELETE FROM ks.t WHERE k = 9")
    trip("sync", "--once", "--dir", in_s3.url)
    trip.assert_same("t")

    in_s3.fetched.clear()  # of the few rows that were repaired
    assert on_threads(cutover, directory=in_s3.url).exit_code == 0
    trip.on(trip.backend, "DELETE FROM ks.t WHERE k = 1; UPDATE ks.t SET v = 0 WHERE k IN (2, 3, 300)")
    options = VerifyOptions(repair=True, delete_extra=True, yes=True)
    result = on_threads(lambda each: verify_reverse(each, options), directory=in_s3.url, kind=Rollback)
    assert pick(result.tables[0].found, "missing", "extra", "different") == (1, 1, 2)
    trip.assert_same("t")
    assert in_s3.fetched == {"join"}


def test_a_sample_whose_worker_is_killed_counts_each_row_once(trip, on_threads):
    fill(trip, 600)
    limits = {"rows_per_second": 400}
    result = on_threads(lambda each: sample(each, full=True), psutil.Process.kill, 250, source_limits=limits)
    assert result.to_json()["tables"][0]["rows_sampled"] == 600


def test_workers_that_cannot_start_end_the_run_with_the_cause(trip, on_threads, monkeypatch):
    fill(trip, 1)
    monkeypatch.setattr("migrate.engines.remote.workers.release", lambda: "0.0.1")
    monkeypatch.setattr("migrate.engines.remote.workers._FAILING_SECONDS", 0)
    with pytest.raises(IncompleteError, match=r"No worker could start on Spark: .* and the driver has 0\.0\.1\."):
        on_threads(sample, workers=3)


def test_a_cluster_that_never_answers_does_not_keep_the_process():
    answered = threading.Event()

    async def scenario():
        workers = RemoteWorkers(SimpleNamespace(open=lambda: answered.wait(30)), 1, [])
        await workers.ensure_workers(set(), 0)
        await asyncio.sleep(0)
        with pytest.raises(IncompleteError, match="Spark has run no worker for 601 s"):
            await workers.ensure_workers(set(), 601)
        await workers.close()

    began = time.monotonic()
    asyncio.run(scenario())
    answered.set()
    assert time.monotonic() - began < 20


@pytest.mark.parametrize(
    ("master", "bound", "listening"),
    [
        ("local[*]", None, "127.0.0.1"),
        ("yarn", None, "driver.test"),
        ("yarn", "0.0.0.0", "driver.test"),
        ("spark://master.test:7077", "192.0.2.1", "192.0.2.1"),
    ],
)
def test_the_coordinator_listens_no_more_widely_than_its_executors_need(monkeypatch, master, bound, listening):
    settings = {"spark.driver.host": "driver.test"} | ({"spark.driver.bindAddress": bound} if bound else {})
    context = SimpleNamespace(master=master, getConf=lambda: settings)
    monkeypatch.setattr("pyspark.SparkContext.getOrCreate", lambda _: context)
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    assert spark.Spark().open()[0] == listening


def test_without_pyspark_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(InputError, match=r"keyspaces-migrate\[spark\]"):
        spark.Spark()


@asynccontextmanager
async def listening(certificate):
    """A coordinator whose one task returns `certificate`, and the bootstrap that it sends next."""
    bootstraps = queue.SimpleQueue()

    def run(bootstrap):
        if not bootstrap.trusted:
            return TaskReply(certificate)
        bootstraps.put(bootstrap)
        return TaskReply(problem="none")

    workers = RemoteWorkers(Threads(run), 1, [])
    try:
        await workers.ensure_workers(set(), 0)
        yield workers, await asyncio.to_thread(bootstraps.get, timeout=30)
    finally:
        await workers.close()


def identity(path):
    path.write_bytes(new_identity())
    return path


class Touches:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.__reduce_ex__ = lambda _: (path.touch, ())


@pytest.mark.parametrize("who", ["no TLS", "no certificate", "another certificate", "the task's certificate"])
def test_nothing_is_unpickled_from_anyone_but_the_run_s_own_tasks(tmp_path, who, caplog):
    known, mark = identity(tmp_path / "known"), tmp_path / "unpickled"
    contexts = {
        "no TLS": None,
        "no certificate": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        "another certificate": tls_context(identity(tmp_path / "other"), server=False),
        "the task's certificate": tls_context(known, server=False),
    }

    async def scenario():
        async with listening(certificate_in(known)) as (_, bootstrap):
            assert b"PRIVATE" not in pickle.dumps(bootstrap)
            if context := contexts[who]:
                context.check_hostname = False
                context.load_verify_locations(cadata=bootstrap.certificate)
            with suppress(OSError):
                reader, writer = await asyncio.open_connection(bootstrap.host, bootstrap.port, ssl=context)
                data = pickle.dumps(Touches(mark))
                writer.write(struct.pack("!Qq", len(data), 1) + data)
                await reader.read(1)
                writer.transport.abort()

    asyncio.run(scenario())
    assert mark.exists() == (who == "the task's certificate")
    assert not caplog.records


def test_a_worker_refuses_another_coordinator(tmp_path):
    async def scenario():
        async with listening(certificate_in(identity(tmp_path / "unused"))) as (_, ours):
            certificate = run_task(ours, tmp_path).certificate
        async with listening(certificate) as (impostor, theirs):
            reply = await asyncio.to_thread(run_task, replace(theirs, certificate=ours.certificate), tmp_path)
            assert "certificate verify failed" in reply.problem and not impostor.connections

    asyncio.run(scenario())
