"""The `follow` section of a playbook, through `check`."""

import json

import pytest

from migrate.config.changes import IGNORED_BY_RESUME
from migrate.config.playbook import load_playbook
from migrate.errors import InputError
from tests.support.commit_logs import follow_section

START = "source: cassandra://127.0.0.1\nkeyspace: shop\n"


def test_check_tries_a_reader_and_leaves_nothing_behind(cli, source, target, keyspace, tmp_path):
    source.session.execute(f"CREATE TABLE {keyspace}.t (a int PRIMARY KEY)")

    def check(**more):
        section = follow_section(tmp_path, source, **more)
        playbook = {"source": source.url, "target": target.url, "keyspace": keyspace, "follow": section}
        (tmp_path / "playbook.yaml").write_text(json.dumps(playbook))
        done = cli("check", tmp_path / "playbook.yaml", "--json")
        (found,) = [each for each in json.loads(done.stdout)["checks"] if each["name"] == "commit logs"]
        return done.code, found["status"], found["detail"]

    _, status, detail = check()
    assert status != "failed"
    assert detail.startswith("Read on 1 node,")
    code, status, detail = check(commitlog=str(tmp_path / "absent"))
    assert (code, status) == (1, "failed")
    assert f"commit log of 127.0.0.1. Cannot use {tmp_path}/absent" in detail
    assert list((tmp_path / "spool").iterdir()) == []


def test_the_section_is_optional_and_does_not_restart_a_run(tmp_path):
    (path := tmp_path / "shop.yaml").write_text(START)
    without = load_playbook(path)
    path.write_text(START + 'follow:\n  shell: [ssh, "cassandra@{address}"]\n  data: /mnt/data\n')
    given = load_playbook(path)
    assert without.follow is None
    assert (given.follow.shell, given.follow.data) == (("ssh", "cassandra@{address}"), ("/mnt/data",))
    assert given.settings_except(IGNORED_BY_RESUME) == without.settings_except(IGNORED_BY_RESUME)


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ("{spool: /var/tmp}", "follow.shell: is missing"),
        ("{shell: ssh node}", "follow.shell: should be a list"),
        ("{shell: [], commitlog: logs}", "follow.commitlog: should be a full path"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, section, message):
    (path := tmp_path / "shop.yaml").write_text(f"{START}follow: {section}\n")
    with pytest.raises(InputError, match=f"shop.yaml:3: {message}"):
        load_playbook(path)
