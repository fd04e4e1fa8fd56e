"""`run`: resuming, retrying, pausing at a cost, and the mistakes that must end quickly with one message."""

import re
import signal
from unittest.mock import patch

import pytest

from migrate.cluster.retry import OutageError
from migrate.config.playbook import load_playbook
from migrate.engines.engine import Engine
from migrate.steps.context import Migration
from migrate.steps.run import run
from tests.support.sessions import dead_port

TABLE = "CREATE TABLE ks.t (k int PRIMARY KEY, v int)"


def codes(result):
    return [step["exit_code"] for step in result["steps"]]


def ran(result):
    return [step["name"] for step in result["steps"] if step["name"] in result]


def reports(trip):
    paths = sorted((trip.directory / "reports").iterdir(), key=lambda path: path.stat().st_mtime_ns)
    return [re.sub(r"\s+", " ", re.sub(r"<[^>]*>", " ", path.read_text().partition("<body>")[2])) for path in paths]


def test_a_run_resumes_at_the_step_that_stopped_and_then_has_nothing_to_do(trip, rehearse):
    trip.given(TABLE)
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, 1)", [(k,) for k in range(1500)])
    target = rehearse()
    trip.playbook(target=target.url)

    running = trip.start("run", "--write-units", 50)  # so slow that the 10 s in which pages may finish leave rows over
    running.wait_until(lambda: target.stats()["write_units"])
    running.signal(signal.SIGINT)
    assert running.wait().code == 130
    assert [step["exit_code"] for step in trip.status()["keyspaces"][0]["steps"]] == [0, 0, None, None]
    result = trip("run")
    assert (ran(result), codes(result)) == (["copy", "verify"], [0] * 4)
    trip.assert_same("t")

    charged = target.stats()
    idle = trip.cli("run", "trip.yaml")
    assert idle.code == 0 and "Nothing to do" in idle.stdout and result["report"] in idle.stdout
    assert target.stats()["tables"] == charged["tables"]
    assert "clean at" in trip.cli("status", "trip.yaml").stdout
    interrupted, finished = reports(trip)
    assert "Interrupted during copy" in interrupted and "Not verified" in interrupted
    assert "Write units a second" in finished and "Rows read a second" in finished
    assert "Finished and verified" in finished and "Rows written 1,500" in finished and "1,500 1,500 0 0 0" in finished


def test_what_makes_a_finished_run_go_again(trip):
    trip.given(f"{TABLE}; INSERT INTO ks.t (k, v) VALUES (1, 1)")
    every = ["create", "copy", "verify"]
    trip.playbook(steps=every, protect={"topic": "${UNSET_AND_NOT_NEEDED}"})
    assert ran(trip("run")) == every
    trip.playbook(write_units=5000, max_cost=10)
    assert trip("run")["already_done"]
    assert ran(trip("run", "--again")) == every
    trip.playbook(settle_seconds=5)
    assert ran(trip("run")) == every
    trip("reset", "--yes")
    assert ran(trip("run")) == every and trip.count(trip.backend, "t") == 1
    trip.on(trip.backend, f"DROP TABLE ks.t; {TABLE}")
    assert ran(trip("run")) == every and trip.count(trip.backend, "t") == 1

    trip.on(trip.backend, "DELETE FROM ks.t WHERE k = 1")
    trip("verify", code=1)
    assert ran(trip("run", code=1)) == ["copy", "verify"]

    trip.on(trip.backend, "ALTER TABLE ks.t DROP v")
    trip.playbook(steps=["check", "copy"])
    assert codes(trip("run", code=1)) == [1, None]


def test_a_rehearsals_folder_is_not_taken_for_another_targets(trip, rehearse):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, n counter); UPDATE ks.t SET n = n + 1 WHERE k = 1")
    practice, other = rehearse(), rehearse()
    trip.playbook(target=practice.url, steps=["create", "copy"])
    trip("run")
    assert trip.status()["keyspaces"][0]["spent"]["read_units"] == 2  # the counter, before and after its increment
    trip("cutover", "--unchecked")

    trip.playbook(target=other.url, target_keyspace=f"{trip.keyspace}_real")
    assert "Give each target a --dir of its own" in trip("run", code=2)["error"]
    made = trip.on(trip.backend, "SELECT keyspace_name FROM system_schema.keyspaces")
    assert (f"{trip.keyspace}_real",) not in made and (trip.keyspace,) in made
    trip("create", "--dir", "real")
    assert "a --dir of its own" in trip("verify", "--reverse", "--repair", code=2)["error"]


def test_rejects_are_tried_again_and_the_report_holds_no_row(trip, rehearse):
    trip.given("CREATE TABLE ks.t (k text PRIMARY KEY, v blob)")
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, ?)", [("planted-key", bytes(2**20)), ("small", b"")])
    trip.playbook(target=rehearse().url)
    assert codes(trip("run", code=1)) == [1, 0, 1, 1]
    (report,) = reports(trip)
    assert "needs attention" in report and "Rows rejected 1" in report and "planted-key" not in report

    trip.given("UPDATE ks.t SET v = 0x01 WHERE k = 'planted-key'")
    assert ran(trip("run")) == ["assess", "copy", "verify"]
    trip.assert_same("t")

    def outage(*_):
        raise OutageError("Cannot read t at or after partition 'planted-key'.")

    migration = Migration(load_playbook(trip.cli.folder / "trip.yaml"), trip.directory)
    with pytest.raises(OutageError), migration, patch.object(Engine, "run", outage):
        run(migration, again=True)
    assert "Could not finish" in reports(trip)[-1] and "planted-key" not in reports(trip)[-1]


def test_a_blocker_counts_unless_the_playbook_remedies_it(trip, rehearse):
    trip.given(f"{TABLE}; CREATE INDEX ON ks.t (v); CREATE TABLE ks.e (k int PRIMARY KEY, e vector<float, 2>)")
    trip.playbook(target=rehearse().url, steps=["assess", "create", "copy"])
    assert codes(trip("run", code=1)) == [1, 1, None]
    assert "Could not finish create" in reports(trip)[0]
    trip.playbook(tables={"e": {"transforms": [{"drop": {"columns": ["e"]}}]}})
    assert codes(trip("run", code=1)) == [1, 0, 0]
    assert trip("run", code=1)["already_done"]  # the index is still there, and the exit code still says so
    trip.playbook(tables={"e": {"transforms": [{"drop": {"columns": ["e"]}}]}, "t": {"skip": True}})
    trip("run")


def test_max_cost_pauses_every_command_until_it_is_raised(trip, rehearse):
    trip.given(TABLE)
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, 1)", [(k,) for k in range(500)])
    (trip.cli.folder / "prices.yaml").write_text("prices: {million_writes: 1000000, million_reads: 0}")  # $1 a row
    target = rehearse()
    trip.playbook(target=target.url, steps=["create", "copy", "verify"], workload="prices.yaml", max_cost=50)

    error = trip("run", code=3)["error"]
    charged = target.stats()["write_units"]
    assert charged == 50
    assert (
        "the $50.00 that trip.yaml:1 allows" in error
        and trip.status()["keyspaces"][0]["spent"]["write_units"] == charged
    )
    assert "Paused during copy" in reports(trip)[0]
    for command in ("copy", "verify"):
        assert "Paused at max_cost" in trip(command, code=3)["error"]
    assert target.stats()["write_units"] == charged

    assert "Paused at max_cost" in trip("run", "--max-cost", 400, code=3)["error"]
    assert target.stats()["write_units"] == 400
    assert ran(trip("run", "--max-cost", 5000)) == ["copy", "verify"]
    spent = trip.status()["keyspaces"][0]["spent"]
    assert spent["write_units"] == target.stats()["write_units"] == 500 and spent["read_units"] > 0
    assert "Paused at max_cost" in trip("sync", "--once", code=3)["error"]


@pytest.mark.parametrize("command", ["copy", "verify", "run"])
def test_mistakes_end_with_one_message(trip, rehearse, command):
    trip.given(TABLE)
    target = rehearse()
    trip.playbook(target=target.url)
    with dead_port() as port:
        cases = [
            (["--source", f"cassandra://127.0.0.1:{port}"], {}, 3, str(port)),
            (["--target", target.url.partition("&ca=")[0]], {}, 3, "certificate"),
            ([], {"AWS_SECRET_ACCESS_KEY": "planted-secret"}, 3, "signature"),
            (["--keyspace", "nowhere"], {}, 2, "nowhere"),
            (["--table", "tt"], {}, 2, "Did you mean t"),
        ]
        for flags, env, code, cause in cases:
            result = trip.cli(command, "trip.yaml", *flags, env=env)
            assert (result.code, result.stdout, result.stderr.count("Error:")) == (code, "", 1), result.stderr
            assert cause in result.stderr and "planted-secret" not in result.stderr
    assert not trip.directory.exists()
