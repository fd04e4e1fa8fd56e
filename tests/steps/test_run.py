"""`run`, and the mistakes that must end quickly with one message."""

import signal

import pytest

from tests.support.sessions import dead_port

TABLE = "CREATE TABLE ks.t (k int PRIMARY KEY, v int)"


def test_a_dry_run_changes_nothing_and_a_real_one_resumes(trip, rehearse):
    trip.given(TABLE)
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, 1)", [(k,) for k in range(1500)])
    trip.playbook(target=rehearse().url)
    dry = trip("run", "--dry-run")
    assert [step["exit_code"] for step in dry["steps"]] == [0, 0, None, None]
    assert not trip.on(trip.backend, f"SELECT * FROM system_schema.keyspaces WHERE keyspace_name = '{trip.keyspace}'")

    running = trip.start("run", "--write-units", 100)
    running.wait_until(lambda: "rows/s" in running.stderr and (trip.status() or {}).get("t", {}).get("rows_written"))
    running.signal(signal.SIGINT)
    assert running.wait().code == 130
    result = trip("run")
    assert "assess" not in result and [step["exit_code"] for step in result["steps"]] == [0] * 4
    assert result["verify"]["tables"][0]["target_rows"] == 1500
    trip.assert_same("t")


def test_a_blocker_counts_unless_the_playbook_remedies_it(trip, rehearse):
    trip.given(f"{TABLE}; CREATE TABLE ks.e (k int PRIMARY KEY, e vector<float, 2>)")
    trip.playbook(target=rehearse().url)
    assert [step["exit_code"] for step in trip("run", code=1)["steps"]] == [1, 1, None, None]
    trip.playbook(tables={"e": {"transforms": [{"drop": {"columns": ["e"]}}]}})
    trip("run")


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
