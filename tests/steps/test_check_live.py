import json
import re
import signal
import struct
from decimal import Decimal

import pytest
from cassandra.cqltypes import DecimalType

from migrate.config.playbook import load_playbook
from migrate.errors import InputError
from migrate.probes.assumptions import ASSUMPTIONS, assumption
from migrate.probes.sample_rows import write_with_retries
from migrate.rehearsal.auth import SERVICE_USER
from migrate.rehearsal.writes import queue
from migrate.steps.check import check
from migrate.steps.check import live as check_live
from migrate.steps.context import Migration
from migrate.steps.copy import copy
from migrate.steps.create import create
from migrate.steps.verify import verify
from migrate.wire import frames
from tests.support.sessions import dead_port


@pytest.fixture
def flags(source, keyspace):
    source.session.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, v text)")
    return ["check", "--live", "--json", "--source", source.url, "--keyspace", keyspace]


def evidence(directory):
    (path,) = directory.glob("**/live-checks/*.json")
    return json.loads(path.read_text())


def not_ok(saved):
    return {each["name"]: each["status"] for each in saved["probes"] if each["status"] != "ok"}


def scratch_left(node, output):
    name = re.search(r"migrate_check_[0-9a-f]+", output)[0]
    rows = node.session.execute("SELECT keyspace_name FROM system_schema.keyspaces")
    return [row.keyspace_name for row in rows if row.keyspace_name.startswith(name)]


def test_every_sample_row_arrives_through_faults(cli, flags, rehearse, target):
    service = rehearse(faults="throttle=0.03,server_error=0.03,empty_page=0.05")
    url = service.url.replace("://", f"://{SERVICE_USER}@")
    result = cli(*flags, "--target", url, env={"KEYSPACES_MIGRATE_TARGET_PASSWORD": "testing"})
    saved = evidence(cli.folder)
    assert (result.code, not_ok(saved)) == (0, {}), result.stdout
    assert (saved["version"], saved["real_service"], saved["finished"]) == (1, False, True)
    names = {each["name"] for each in saved["probes"]}
    assert names >= {"copy", "verify", "varint", "null and empty", "statics", "TTL", "counter", "unset binds"}
    assert names >= {"decimal 19.90", "double NaN", "float -0.0", "empty int", "TTL() of a frozen collection"}
    assert "testing" not in json.dumps(saved)
    assert "/keyspace/migrate_check_*" in str(result.json["iam_policy"])
    assert service.stats()["refused"] == []
    assert scratch_left(target, result.stderr) == []


def test_rows_are_read_back_independently_of_verify(source, flags, keyspace, target, tmp_path, monkeypatch):
    def verify_then_damage(trial):
        result, copied = verify(trial), trial.playbook.target_keyspace
        for statement in (
            f"UPDATE {copied}.shaped SET a = null WHERE k = 'null and empty' AND c = 1",
            f"UPDATE {copied}.expiring SET a = 'goes' WHERE k = 'TTL'",
            f"UPDATE {copied}.counted SET n = n + 1 WHERE k = 'counter'",
            f"UPDATE {copied}.typed SET v5 = -1234.560 WHERE k = 'decimal'",
        ):
            target.session.execute(statement)
        return result

    def write_duration(session, table):
        write_with_retries(session, f"INSERT INTO {table} (k, v) VALUES ('a', 1mo)")

    verify = check_live.verify
    wrong = assumption("duration", "k text PRIMARY KEY, v int", write_duration, 1, "It cannot be copied.")
    monkeypatch.setattr(check_live, "verify", verify_then_damage)
    monkeypatch.setattr(check_live, "ASSUMPTIONS", [wrong])
    with Migration(load_playbook(None, source=source.url, target=target.url, keyspace=keyspace), tmp_path) as migration:
        assert check(migration, live=True).exit_code == 1
    damaged = dict.fromkeys(["null and empty", "TTL", "counter", "decimal"], "failed")
    assert not_ok(evidence(tmp_path)) == damaged | {"duration": "warning"}


def test_a_failure_is_recorded_and_cleared_up(cli, flags, rehearse, target):
    service = rehearse()
    service.faults.deny()
    command = cli.start(*flags, "--target", service.url)
    result, saved = command.wait(), evidence(cli.folder)
    assert (result.code, saved["finished"], not_ok(saved)) == (1, False, {"trial": "failed"})
    assert scratch_left(target, result.stderr) == []


def test_ctrl_c_drops_the_scratch_keyspaces(cli, flags, rehearse, target):
    command = cli.start(*flags, "--target", rehearse(ddl_seconds=0.3).url)
    command.wait_until(lambda: "turning TTL on" in command.stderr, timeout=120)
    command.signal(signal.SIGINT, group=True)
    result = command.wait()
    assert (result.code, evidence(cli.folder)["finished"]) == (130, False)
    assert scratch_left(target, result.stderr) == []


def test_nothing_is_written_while_the_source_is_unknown(cli, target):
    with dead_port() as port:
        ends = ["--source", f"cassandra://127.0.0.1:{port}", "--target", target.url]
        result = cli("check", "--live", "--json", *ends, "--keyspace", "shop")
    assert (result.code, result.json["checks"][-1]["status"], result.json["evidence"]) == (3, "skipped", None)


def test_later_commands_adapt_to_a_service_that_trims_decimals(service_trip, monkeypatch):
    def send_changed(service, write, *rest):
        for written, stored in changes.items():
            write.body = write.body.replace(written, stored)
        send(service, write, *rest)

    trimmed = [frames.value(DecimalType.to_binary(Decimal(each), 4)) for each in ("19.90", "19.9")]
    zeroes = [frames.value(struct.pack(">d", each)) for each in (-0.0, 0.0)]
    changes, send = {trimmed[0]: trimmed[1], b", 19.90)": b", 19.9 )"}, queue._send
    changes[b"double -0.0" + zeroes[0]] = b"double -0.0" + zeroes[1]
    monkeypatch.setattr(queue, "_send", send_changed)
    monkeypatch.setattr(check_live, "ASSUMPTIONS", [each for each in ASSUMPTIONS if "scale" in each.name])
    monkeypatch.setattr("migrate.load.survey._UNKNOWN_RANGES", 2)  # in place of 256, for speed
    trip = service_trip.trip
    trip.given("CREATE TABLE ks.d (k int PRIMARY KEY, d decimal); INSERT INTO ks.d (k, d) VALUES (1, 19.90)")
    trip.playbook(only_tables=["d"])
    assert [service_trip(step).exit_code for step in (create, copy, verify)] == [0, 0, 1]

    service_trip(check, live=True)
    assert not_ok(evidence(trip.directory)) == dict.fromkeys(
        ["scale of a decimal", "decimal 19.90", "double -0.0"], "warning"
    )
    service_trip.said.clear()
    assert service_trip(verify).exit_code == 0
    assert sum("compared by value" in line for line in service_trip.said) == 1
    trip.on(trip.backend, "UPDATE ks.d SET d = 19.91 WHERE k = 1")
    assert service_trip(verify).exit_code == 1

    trip.given("CREATE TABLE ks.keyed (d decimal PRIMARY KEY)")
    trip.playbook(only_tables=["keyed"])
    service_trip(create)
    with pytest.raises(InputError, match="has a decimal in its key column d"):
        service_trip(copy)
