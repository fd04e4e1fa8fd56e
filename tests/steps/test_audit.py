import json
import subprocess
import sys
from dataclasses import replace

import pytest
from cassandra import InvalidRequest

from migrate.steps.audit import audit
from tests.support.corpus import OWN_CORPUS, on_each_corpus
from tests.support.sessions import connect, dead_port


def test_json_and_exit_codes(cli):
    (cli.folder / "bad.cql").write_text("SELECT * FROM t WHERE k = 1;\nSELECT * FROM t WHERE v = 1;")
    (cli.folder / "a.cql").write_text("CREATE TABLE shop.t (k int PRIMARY KEY, v int);")
    (cli.folder / "b.cql").write_text("CREATE INDEX ON shop.t (v);")
    assert cli("audit", "bad.cql").code == 0
    result = cli("audit", "--schema", "a.cql", "--schema", "b.cql", "bad.cql", "--json")
    (finding,) = result.json["findings"]
    assert (result.code, result.json["statements"], len(result.json["reads"])) == (1, 2, 2)
    assert finding.keys() >= {"rule", "severity", "object", "message", "fix", "file", "line"}
    assert (finding["rule"], finding["file"], finding["line"]) == ("query-needs-index", "bad.cql", 2)
    assert cli("audit").code == 2
    assert "shop" in cli("audit", "bad.cql", "--schema", "a.cql", "--keyspace", "shpo").stderr


def test_gating_a_change(cli):
    (cli.folder / "a b.cql").write_text("TRUNCATE t;")
    (cli.folder / "old.cql").write_text("TRUNCATE old;")
    command = ["audit", ".", "--exclude", "old.*"]
    assert cli(*command, "--write-baseline", "base.json").code == 0
    (cli.folder / "a b.cql").write_text("\nTRUNCATE t;\nSELECT count(*) FROM t;")
    result = cli(*command, "--baseline", "base.json", "--sarif", "out/audit.sarif")
    assert (result.code, "The baseline accepts 1 finding." in result.stdout) == (1, True)
    (run,) = json.loads((cli.folder / "out/audit.sarif").read_text())["runs"]
    (found,) = run["results"]
    assert (run["tool"]["driver"]["rules"][found["ruleIndex"]]["id"], found["level"]) == ("aggregate", "error")
    assert found["locations"] == [
        {"physicalLocation": {"artifactLocation": {"uri": "a%20b.cql"}, "region": {"startLine": 3}}}
    ]


def test_names_are_shown_as_text(cli):
    (cli.folder / "a.cql").write_text('TRUNCATE "[red]\x1b]0;x";')
    assert r"a.cql:1: [red]\x1b]0;x: TRUNCATE is not supported." in cli("audit", "a.cql").stdout


def test_files_need_neither_the_driver_nor_numpy(tmp_path):
    (tmp_path / "a.py").write_text('q = "TRUNCATE t"')
    code = (
        "import sys, pathlib; from migrate.steps.audit import audit; audit([pathlib.Path()]); "
        "print({'cassandra', 'numpy', 'pyarrow'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True, cwd=tmp_path) == "set()\n"


@pytest.mark.parametrize(
    ("name", "blockers"),
    [
        ("nosqlbench-truncate", [("truncate", 1), ("truncate", 2)]),
        ("nosqlbench-select", [("aggregate", 6)]),
        ("data-migrator-delete", []),
        ("killrvideo-sample", []),
    ],
)
def test_real_scripts(corpus, name, blockers):
    findings = audit([corpus / "queries" / f"{name}.cql"]).findings
    assert [(each.rule, each.line) for each in findings if each.severity == "blocker"] == blockers


def test_a_script_has_blockers_on_the_right_lines():
    findings = audit([OWN_CORPUS / "queries" / "library.cql"]).findings
    blockers = [(each.rule, each.line) for each in findings if each.severity == "blocker"]
    assert blockers == [("truncate", 1), ("secondary-index", 3), ("query-needs-index", 6), ("aggregate", 7)]


@on_each_corpus
def test_every_corpus_script_can_be_read(corpus):
    rules = {finding.rule for finding in audit([corpus / "queries"]).findings}
    assert "query-needs-index" in rules
    assert "unreadable-statement" not in rules


@pytest.mark.parametrize("node", ["source", "source311"])
def test_prepared_statements(request, node, keyspace_name, cli):
    node = request.getfixturevalue(node)
    node.create_keyspace(keyspace_name)
    table = f"{keyspace_name}.t"
    node.session.execute(f"CREATE TABLE {table} (k text PRIMARY KEY, v int)")
    node.session.execute(f"CREATE INDEX ON {table} (v)")
    node.session.prepare(f"DELETE FROM {table} WHERE k IN ('private', ?)")
    node.session.prepare(f"SELECT * FROM {table} WHERE v = ?")
    node.session.prepare("SELECT COUNT(*) FROM system.local")

    result = cli("audit", "--source", node.url, "--keyspace", keyspace_name, "--json")
    assert (result.code, result.json["statements"], result.json["notes"]) == (1, 2, [])
    assert {(each["rule"], each["object"]) for each in result.json["findings"]} == {
        ("in-write", table),
        ("query-needs-index", table),
    }
    assert "WHERE k IN (…, ?)" in str(result.json["findings"])
    assert "private" not in result.stdout
    with connect(node.url) as session:
        assert "system.local" not in {finding.object for finding in audit([], session=session).findings}


def test_the_toolkits_own_statements_are_left_out(cli, source, target, keyspace):
    source.session.execute(f"CREATE TABLE {keyspace}.t (k int, c int, v text, l list<int>, PRIMARY KEY (k, c))")
    source.session.execute(f"INSERT INTO {keyspace}.t (k, c, v, l) VALUES (1, 1, 'a', [1]) USING TTL 9999")
    clusters = ["--source", source.url, "--target", target.url, "--keyspace", keyspace]
    assert [cli(step, *clusters).code for step in ("create", "copy", "verify")] == [0, 0, 0]
    assert any(
        keyspace in row.query_string for row in source.session.execute("SELECT * FROM system.prepared_statements")
    )
    with connect(source.url) as session:
        assert audit([], session=session, keyspace=keyspace).reads == []


def test_a_node_that_does_not_answer_is_named(source, keyspace):
    with connect(source.url) as session, dead_port() as port:
        session.members.append(replace(session.members[0], address=("127.0.0.1", port), host_id="gone"))
        unread, nothing = audit([], session=session, keyspace=keyspace).notes
    assert f"127.0.0.1:{port} were not read" in unread
    assert nothing.startswith("No CQL was found.")


def test_the_rehearsal_target_refuses_what_the_audit_finds(rehearse, keyspace_name, target, tmp_path):
    target.create_keyspace(keyspace_name)
    target.session.execute(f"CREATE TABLE {keyspace_name}.t (k int PRIMARY KEY, v int)")
    rehearsal = rehearse(peers=0)
    statements = [
        f"CREATE TABLE {keyspace_name}.u (k int PRIMARY KEY)",
        f"UPDATE {keyspace_name}.t SET v = ? WHERE k = ? IF v IN (?, null)",
    ]
    for cql in statements:
        with pytest.raises(InvalidRequest):
            rehearsal.session.prepare(cql)
    (tmp_path / "a.rb").write_text("".join(f'session.prepare("{cql}")\n' for cql in statements))
    blockers = {each.rule for each in audit([tmp_path / "a.rb"]).findings if each.severity == "blocker"}
    assert blockers == {each["rule"] for each in rehearsal.stats()["refused"]} == {"prepared-ddl", "in-write"}
