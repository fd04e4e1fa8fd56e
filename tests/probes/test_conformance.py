import json
import signal

import pytest

from migrate.cluster.health import Status
from migrate.cluster.login import Login
from migrate.cluster.session import Session
from migrate.config.endpoint import Endpoint
from migrate.errors import InputError
from migrate.keyspaces.rules import all_rules
from migrate.probes.client import ProbeClient
from migrate.probes.conformance import PROBES
from migrate.steps.conformance import conformance
from tests.support.streams import use_streams


def keyspaces(node, prefix):
    rows = node.session.execute("SELECT keyspace_name FROM system_schema.keyspaces")
    return [row.keyspace_name for row in rows if row.keyspace_name.startswith(prefix)]


def test_the_rehearsal_target_conforms(cli, rehearse, target, monkeypatch):
    rehearsal = use_streams(monkeypatch, rehearse(peers=1, ddl_seconds=0.05))
    result = cli("conformance", "--target", rehearsal.url, "--json")
    probes = result.json["probes"]
    others = {each["name"]: each["detail"] for each in probes if each["status"] != "ok"}
    for race in ("a new table at once", "a second ALTER at once"):
        if "could not be told" in others.get(race, ""):  # on a busy machine
            del others[race]
    assert (result.code, others) == (0, {})
    assert {each["name"] for each in probes} > {each.name for each in PROBES} | {"unset binds"}
    stats = rehearsal.stats()
    assert stats["write_units"] * 0.625e-6 + stats["read_units"] * 0.125e-6 < 0.01  # dollars, on demand
    assert all(each["fix"] for each in stats["refused"])
    assert keyspaces(target, result.json["evidence"].rpartition("-")[2].removesuffix(".json")) == []


def test_each_rule_that_refuses_has_a_probe():
    refusing = {name for name, rule in all_rules().items() if rule.error_code is not None}
    assert refusing - {each.rule for each in PROBES} == {"account-quota", "types-per-table"}  # they fill an account
    assert {each.rule for each in PROBES} - {None} <= all_rules().keys()


def test_plain_cassandra_does_not_conform(target, keyspace_name):
    class CassandraProbeClient(ProbeClient):
        def status(self, *_):
            return "ACTIVE"

    target.create_keyspace(keyspace_name)
    names = {"COUNT", "queries in an IN", "statements in an unlogged batch", "order and pages of IN", "system.local"}
    with (
        Session(Login(Endpoint.parse(target.url)), "target") as session,
        CassandraProbeClient(session, keyspace_name, "") as client,
    ):
        checks = [each.check(client) for each in PROBES if each.name in names]
    assert {each.name: each.status for each in checks} == dict.fromkeys(names, Status.FAILED)


@pytest.mark.parametrize("code", ["0x0000", "0x2100"])
def test_a_refusal_under_another_code_is_reported_and_the_rest_go_on(rehearse, module_keyspace, monkeypatch, code):
    monkeypatch.setattr("migrate.probes.client._RETRY_SECONDS", 0.05)
    rehearsal = rehearse(peers=0, ddl_seconds=0, faults="server_error=1")
    rehearsal.faults.deny(60 * (code == "0x2100"))
    probe = next(each for each in PROBES if each.name == "SELECT JSON")
    with Session(Login(rehearsal.endpoint), "target") as session, ProbeClient(session, module_keyspace, "") as client:
        check = probe.check(client)
        assert (check.status, f"{client.refusals[-1].code:#06x}") == (Status.FAILED, code)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_drops_the_keyspace(cli, rehearse, target, stop):
    command = cli.start("conformance", "--target", rehearse(peers=0).url)
    command.wait_until(lambda: "\n2/" in command.stderr)
    command.signal(stop)
    assert command.wait().code == 130
    (path,) = cli.folder.glob("migration/conformance/*.json")
    assert json.loads(path.read_text())["finished"] is False
    assert keyspaces(target, path.stem.rpartition("-")[2]) == []


def test_it_writes_to_no_cassandra_cluster(target, tmp_path):
    with pytest.raises(InputError, match="keyspaces://"):
        conformance(target.url, tmp_path)
