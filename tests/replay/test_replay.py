import struct

import pytest

from migrate.querylog.statements import LoggedStatement
from migrate.rehearsal.statements.parsed import ParsedStatement
from migrate.replay.destination import KeyspaceNamer
from migrate.replay.outcomes import StatementOutcomes
from migrate.wire.messages import ErrorCode, RequestError
from tests.querylog import application
from tests.querylog.application import LOGS, SECRET
from tests.querylog.writer import START_MS, record, write_log


def test_a_real_log_gets_the_refusals_that_the_application_would_get(cli, rehearse, target, keyspace_name):
    scratch = f"{keyspace_name}_scratch"
    target.create_keyspace(scratch)
    for table in application.TABLES:
        target.session.execute(table.replace("TABLE ", f"TABLE {scratch}."))
    flags = ("--target", rehearse().url, "--scratch-keyspace", scratch, "--speed", "inf", "--json")

    ran = cli("replay", LOGS / "5.0.cq4.gz", *flags)

    requests = list(application.requests())
    assert ran.code == 1 and SECRET not in ran.stdout + ran.stderr
    assert (ran.json["requests"], ran.json["throttled"], ran.json["failed"]) == (len(requests), 0, 0)
    assert ran.json["refused"] == sum(bool(each.refused_by) for each in requests)
    accepted = [each["latency_ms"] for each in ran.json["statements"] if each["requests"] > each["refused"]]
    assert all(0 < each["p50"] <= each["p99"] <= each["max"] < 60_000 for each in accepted)
    read = f"SELECT id, total, items FROM {scratch}.orders WHERE customer = %s"
    assert list(target.session.execute(read, ["c7"])) == [(7, None, None)]
    assert target.session.execute(read, ["it's 3 é 🙂"]).one().id == -3
    assert target.session.execute(f"SELECT hits FROM {scratch}.views WHERE page = 'home'").one().hits == 20


def test_writes_go_only_to_the_rehearsal_target_and_reads_are_compared_with_the_source(
    cli, rehearse, source, target, keyspace
):
    target.create_keyspace(keyspace)
    for node, last in ((source, "new"), (target, SECRET)):
        node.session.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, v text)")
        for key, value in ((1, "same"), (2, last)):
            node.session.execute(f"INSERT INTO {keyspace}.t (k, v) VALUES (%s, %s)", (key, value))
    requests = [
        *(("SELECT v FROM t WHERE k = ?", [struct.pack(">i", key)]) for key in (1, 2, 3)),
        ("SELECT writetime(v) FROM t WHERE k = 1", ()),
        ("DROP TABLE t", ()),
        *[("UPDATE t SET v = 'new' WHERE k = 2", ())] * 30,
    ]
    records = (record(START_MS + 100 * at, each, keyspace=keyspace) for at, each in enumerate(requests))
    log = write_log(cli.folder / "a.cq4", records)

    def value(node):
        return node.session.execute(f"SELECT v FROM {keyspace}.t WHERE k = 2").one().v

    ran = cli("replay", log, "--target", target.url, "--source", source.url, "--json")
    assert ran.code == 1 and value(target) == SECRET and SECRET not in ran.stdout
    assert ran.json["skipped"] == {"writes": 30, "schema and roles": 1}
    assert ran.json["reads"] == {"same": 2, "different": 1, "changing": 0, "not_compared": 1}

    refused = cli("replay", log, "--target", target.url, "--scratch-keyspace", keyspace)
    assert refused.code == 2 and "must contain `scratch`" in refused.stderr and value(target) == SECRET

    for itself in (target.url, rehearse().url):
        refused = cli("replay", log, "--target", itself, "--source", target.url)
        assert refused.code == 2 and "is the source itself" in refused.stderr and value(target) == SECRET

    # The read of key 2 differs at first, and agrees at the second look.
    rehearsal = rehearse(table_write_units=1)
    ran = cli("replay", log, "--target", rehearsal.url, "--source", source.url, "--speed", "4", "--json")
    assert value(target) == "new" and (ran.json["reads"]["same"], ran.json["reads"]["different"]) == (3, 0)
    assert ran.json["throttled"] == rehearsal.stats()["throttles"] > 0
    assert ran.json["logged_seconds"] == 3.4 and ran.json["seconds"] >= 0.84


@pytest.mark.parametrize(
    ("text", "instead", "expected"),
    [
        ("SELECT * FROM t", None, "SELECT * FROM ks.t"),
        ("select a from other.t where b = 'FROM x'", None, "select a from other.t where b = 'FROM x'"),
        ('DELETE m[1] FROM/* x */"Live" . "T" WHERE k = 1', "s", 'DELETE m[1] FROM/* x */ s."T" WHERE k = 1'),
        ("TRUNCATE TABLE live.t", "s", "TRUNCATE TABLE s.t"),
        (
            "BEGIN BATCH INSERT INTO live.a(k) VALUES (1) UPDATE b SET v = 1 WHERE k = 1 APPLY BATCH",
            "s",
            "BEGIN BATCH INSERT INTO s.a(k) VALUES (1) UPDATE s.b SET v = 1 WHERE k = 1 APPLY BATCH",
        ),
    ],
)
def test_every_table_in_a_statement_gets_its_keyspace(text, instead, expected):
    namer = KeyspaceNamer(LoggedStatement(text, "ks", ParsedStatement.parse(text, "ks"), False, ""), instead)
    assert namer(text).split() == expected.split()
    assert namer(f"/**/ {text}").split()[1:] == expected.split()


def test_a_value_that_the_target_quotes_in_an_error_is_hidden():
    outcomes = StatementOutcomes("UPDATE t1 SET v = ? WHERE k = ?")
    error = RequestError(ErrorCode.INVALID, 'Invalid STRING constant (Ada Lovelace, 1815) for "v" of t1')
    outcomes.add_error(error, b"UPDATE t1 SET v = 'Ada Lovelace' WHERE k = ?\0\0\x07\x17")
    assert list(outcomes.reasons) == [("refused", 'Invalid STRING constant (? ?, ?) for "v" of t1')]
