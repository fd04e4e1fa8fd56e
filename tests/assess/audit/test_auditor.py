from pathlib import Path

import pytest

from migrate.steps.audit import audit

TABLE = "CREATE TABLE t (k int, c int, v int, PRIMARY KEY (k, c));"
INDEX = "CREATE INDEX ON t (v);"
WRITE = "UPDATE t SET v = 1 WHERE k = 1 AND c = 1;"
STATUS = "SELECT status FROM system_schema_mcs.tables WHERE keyspace_name = 'k';"


def lines(result, rule):
    return [finding.line for finding in result.findings if finding.rule == rule]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([TABLE, WRITE, WRITE], [2]),
        ([TABLE, STATUS, WRITE], []),
        ([WRITE, TABLE], []),
        ([TABLE, "SELECT * FROM other;"], []),
        (["USE a;", TABLE, "USE b;", WRITE], []),
        (["ALTER TABLE t ADD w int;", "BEGIN BATCH", WRITE, "APPLY BATCH;"], [3]),
    ],
)
def test_ddl_followed_by_dml_in_a_script(audited, script, expected):
    assert lines(audited({"a.cql": "\n".join(script)}), "ddl-without-wait") == expected


@pytest.mark.parametrize(
    ("call", "between", "expected"),
    [("await s.execute", "", [3]), ("s.execute", "wait_until_active()", []), ("known.add", "", [])],
)
def test_ddl_followed_by_dml_in_code(audited, call, between, expected):
    code = f'{call}("{TABLE}")\n{between}\n{call}("{WRITE}")'
    assert lines(audited({"a.py": code}), "ddl-without-wait") == expected


def test_a_write_after_consistency_one(audited):
    script = ["CONSISTENCY ONE;", "SELECT * FROM t;", WRITE, "CONSISTENCY LOCAL_QUORUM;", WRITE, "CONSISTENCY ALL;"]
    result = audited({"a.cql": "\n".join(script)})
    assert (lines(result, "driver-consistency"), lines(result, "consistency-level")) == ([3], [6])


@pytest.mark.parametrize("name", ["t", "shop.t"])
@pytest.mark.parametrize("use", ["", "USE shop;"])
@pytest.mark.parametrize("given", [True, False])
def test_indexes_come_from_the_schema_or_from_the_files(audited, name, use, given):
    files = {"a.py": f'q = "SELECT * FROM {name} WHERE v = ?"'}
    ddl = use + TABLE + INDEX
    result = audited(files, ddl) if given else audited({**files, "z.cql": ddl + "DROP TABLE t;"})
    assert lines(result, "query-needs-index") == [1]


def test_the_keyspace_settles_a_name_that_two_keyspaces_have(audited):
    files, schema = {"a.cql": "SELECT * FROM t WHERE v = 1;"}, f"USE a; {TABLE} {INDEX} USE b; {TABLE}"
    assert [lines(audited(files, schema, keyspace=name), "query-needs-index") for name in "ab"] == [[1], []]


def test_a_constant_in_another_file_names_the_table_unless_it_is_ambiguous(audited):
    files = {
        "Dao.java": 'class Dao { String a = "TRUNCATE " + Tables.USERS, b = "TRUNCATE " + NAME; }',
        "Tables.java": 'class Tables { static final String USERS = "users", NAME = "a"; }',
        "Other.java": 'class Other { static final String NAME = "b"; }',
    }
    assert [finding.object for finding in audited(files).findings] == ["users", "unresolved"]


@pytest.mark.parametrize("replication", ["%s", "{%s}", "{'class': %s}", "{'class': '%s', 'dc': %d}"])
def test_replication_that_is_not_known_is_not_refused(audited, replication):
    result = audited({"a.py": f'q = "CREATE KEYSPACE k WITH replication = {replication}"'})
    assert (result.statements, result.findings) == (1, [])


def test_a_where_clause_that_is_not_known_is_no_range_delete(audited):
    code = 'a = f"DELETE FROM t WHERE {key}"\nb = "DELETE FROM t WHERE k = ?"'
    assert lines(audited({"a.py": code}, TABLE), "range-delete") == [2]


def test_a_statement_that_cannot_be_read_does_not_hide_the_next(audited):
    result = audited({"a.cql": "\nSELECT FROM;\nTRUNCATE t;"})
    assert [(each.rule, each.line) for each in result.findings] == [("unreadable-statement", 2), ("truncate", 3)]


def test_each_select_has_its_saving(audited):
    clauses = ["WHERE k = 1 AND c = 1", "WHERE k IN (1, 2, 3)", ""]
    script = "".join(f"SELECT * FROM t {clause};\n" for clause in clauses) + STATUS
    assert [
        (read.line, read.scope, read.read_units, read.saved_at_local_one)
        for read in audited({"a.cql": script}, TABLE).reads
    ] == [(1, "row", 1, 0.5), (2, "partition", 3, 1.5), (3, "table", 1, 0.5)]


def test_one_finding_for_one_cause(audited):
    writes = "".join(f"UPDATE t SET v = {n} WHERE k = 1 AND c = 1 IF v = 0;\n" for n in range(3))
    result = audited({"a.cql": TABLE + INDEX, "b.cql": TABLE + INDEX, "c.cql": writes})
    assert [(each.rule, each.file, [(at.file, at.line) for at in each.also_at]) for each in result.findings] == [
        ("secondary-index", "a.cql", [("b.cql", 1)]),
        ("dual-write-order", "c.cql", [("c.cql", 2), ("c.cql", 3)]),
    ]
    assert "a retry reports" in result.findings[1].message


def test_a_value_made_by_the_server_is_named_for_dual_writes(audited):
    (finding,) = audited({"a.cql": "INSERT INTO t (k, c) VALUES (?, now());"}, TABLE).findings
    assert "dual_writes`, each side makes up its own value for c" in finding.message
    assert "a retry writes a second row." in finding.message


def test_a_test_does_not_block_unless_it_is_named(audited):
    code = 'session.execute("TRUNCATE t")\nlevel = ConsistencyLevel.ALL'
    assert [(each.rule, each.severity) for each in audited({"tests/a.py": code}).findings] == [("truncate", "warning")]
    assert [each.severity for each in audit([Path("tests")]).findings] == ["blocker", "blocker"]


def test_tables_that_no_statement_names_are_not_seen(audited):
    result = audited({"a.cql": WRITE}, TABLE + "CREATE TABLE mapped (k int PRIMARY KEY);")
    assert result.not_seen[-1].startswith("Not seen: any read or write that names mapped.")
