import time
from types import SimpleNamespace

import pytest

from migrate.cluster import health
from migrate.config.playbook import load_playbook
from migrate.steps.check import check
from migrate.steps.context import Migration
from tests.support.sessions import dead_port


@pytest.fixture
def shop(source, keyspace):
    source.session.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, v text)")
    return keyspace


def results(directory, **settings):
    with Migration(load_playbook(None, **settings), directory) as migration:
        result = check(migration)
    return result.exit_code, {(each.subject, each.name): each for each in result.checks}


def test_a_sound_pair_is_ready(cli, source, rehearse, shop):
    service = rehearse(peers=3)
    result = cli("check", "--source", source.url, "--target", service.url, "--keyspace", shop, "--json")
    checks = {(each["subject"], each["name"]): each for each in result.json["checks"]}
    assert result.code == 0
    assert {key for key, each in checks.items() if each["status"] != "ok"} == {("source", "tls"), ("aws", "apis")}
    assert checks["target", "peers"]["detail"] == "3 of 3 answer."
    assert f"/keyspace/{shop}/table/*" in str(result.json["iam_policy"])
    assert service.stats()["refused"] == []
    assert list(cli.folder.iterdir()) == []


def test_a_refused_signature_is_exit_3_and_the_policy_is_still_printed(cli, source, rehearse, shop):
    flags = ["--source", source.url, "--target", rehearse().url, "--keyspace", shop]
    result = cli("check", *flags, env={"AWS_SECRET_ACCESS_KEY": "hunter"})
    assert (result.code, len(result.stderr.splitlines())) == (3, 1)
    assert "refused the login" in result.stderr
    assert "cassandra:Modify" in result.stdout
    assert "hunter" not in result.stdout + result.stderr


def test_the_target_is_checked_even_without_the_source(target, tmp_path):
    with dead_port() as port:
        code, checks = results(tmp_path, source=f"cassandra://127.0.0.1:{port}", target=target.url, keyspace="shop")
    assert (code, checks["source", "connection"].status, checks["target", "login"].status) == (3, "failed", "ok")


def test_too_few_replicas_for_a_quorum(source, target, shop, tmp_path):
    replication = "{'class': 'SimpleStrategy', 'replication_factor': 3}"
    source.session.execute(f"ALTER KEYSPACE {shop} WITH replication = {replication}")
    code, checks = results(tmp_path, source=source.url, target=target.url, keyspace=shop)
    assert (code, checks["source", "reads"].status) == (1, "failed")
    assert "needs 2 of the 3 replicas" in checks["source", "replication"].detail


@pytest.mark.parametrize(("mode", "status"), [("freeze", "warning"), ("dual_writes", "failed")])
def test_clock_skew_matters_most_under_dual_writes(source, target, shop, tmp_path, monkeypatch, mode, status):
    monkeypatch.setattr(health, "time", SimpleNamespace(time=lambda: time.time() - 45))
    _, checks = results(tmp_path, source=source.url, target=target.url, keyspace=shop, mode=mode)
    assert checks["source", "clock"].status == checks["target", "clock"].status == status


def test_refused_tables_and_an_unusable_directory(source, rehearse, shop, tmp_path):
    source.session.execute(f"ALTER TABLE {shop}.t ADD e vector<float, 2>")
    (tmp_path / "file").touch()
    code, checks = results(tmp_path / "file" / "state", source=source.url, target=rehearse(peers=0).url, keyspace=shop)
    assert code == 1
    assert {key: each.status for key, each in checks.items() if each.status in ("warning", "failed")} == {
        ("target", "peers"): "warning",
        ("target", f"{shop}.t"): "failed",
        ("local", "disk"): "failed",
    }
