"""Statements that a program puts together in branches, from other files' constants, or prepares."""

import pytest

TABLE = "CREATE TABLE t (k int, c int, v int, PRIMARY KEY (k, c)); CREATE INDEX ON t (v);"


def found(result):
    return {(finding.rule, finding.line) for finding in result.findings}


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("a.py", 'q = "DELETE FROM t WHERE k = ?"\nif old:\n    q += " AND c < ?"\n'),
        ("a.go", 'q := "DELETE FROM t WHERE k = ?"\nif old {\n  q = q + " AND c < ?"\n}'),
        ("A.java", 'var b = new StringBuilder("DELETE FROM t WHERE k = ?");\nif (old) { b.append(" AND c < ?"); }'),
        ("A.java", 'String q = "DELETE FROM t WHERE k = ? " + (one ? "AND c = ?" : "AND c < " + limit);'),
        ("a.py", 'q = "DELETE FROM t WHERE k = ? " + ("AND c = ?" if one else "AND c < ?")'),
        ("a.kt", 'val q = "DELETE FROM t WHERE k = ? " + (if (one) "AND c = ?" else "AND c < ?")'),
        ("a.js", 'let q = "DELETE FROM t";\nif (a) { q += " WHERE k = ?"; } else { q += " WHERE k = ? AND c < ?"; }'),
    ],
)
def test_a_range_delete_in_one_branch(audited, name, code):
    assert found(audited({name: code})) == {("range-delete", 1)}


def test_what_is_appended_after_a_new_assignment_belongs_to_that(audited):
    code = 'q = "DELETE FROM t WHERE k = ?"\nrun(q)\nq = other()\nq += " AND c IN ?"'
    assert audited({"a.py": code}).findings == []


@pytest.mark.parametrize("rest", ['\nif scan:\n    q += " ALLOW FILTERING"', " + options()"])
def test_a_clause_that_may_be_added_is_no_blocker(audited, rest):
    assert audited({"a.py": f'q = "SELECT * FROM t WHERE v = ?"{rest}'}, TABLE).exit_code == 0


def test_a_part_that_is_not_seen_is_named(audited):
    result = audited({"a.py": 'a = "SELECT * FROM t " + where()\nb = f"SELECT {columns} FROM t"'})
    assert found(result) == {("unchecked-string", 1), ("unchecked-string", 2)}
    assert "Not seen: some of the CQL in 2 places." in result.not_seen


def test_pieces_and_aggregates_from_other_files(audited):
    files = {
        "Base.java": 'class Base { String SELECT_PREFIX = "SELECT ", DELETE = "DELETE FROM ", EQ = " = ? "; }',
        "Names.java": """class Names { static final String TABLE = "points", KEY = "k", KEY_COLUMN = KEY;
            static String most(String name) { return "max(" + name + ")"; } }""",
        "Other.java": 'class Other { static final String TABLE = "other"; }',
        "CassandraDao.java": """class CassandraDao extends Base { void f() {
            prepare(SELECT_PREFIX + String.join(", ", Names.columns(kind)) + " FROM " + Names.TABLE);
            prepare(DELETE + Names.TABLE + " WHERE " + Names.KEY_COLUMN + EQ + "AND ts < ?"); } }""",
    }
    assert [(each.rule, each.line, each.object) for each in audited(files).findings] == [
        ("aggregate", 2, "points"),
        ("range-delete", 3, "points"),
        ("unchecked-string", 2, "CassandraDao.java:2"),
    ]


@pytest.mark.parametrize(
    ("name", "code", "is_refused"),
    [
        ("a.rb", 'session.prepare("{}")', True),
        ("a.py", 'cql = "{}"\nsession.execute(session.prepare(cql))', True),
        ("a.js", 'client.execute("{}", [], {{ prepare: true }})', True),
        ("a.js", 'client.execute("{}", [], {{ prepare: false }})', False),
        ("a.py", 'cql = "{}"\nsession.execute(cql)\ncql = other\nsession.prepare(cql)', False),
        ("a.py", 'prepare_database("{}")', False),
    ],
)
def test_prepared_ddl(audited, name, code, is_refused):
    result = audited({name: code.format("CREATE TABLE t (k int PRIMARY KEY)")})
    assert (result.statements, found(result)) == (1, {("prepared-ddl", 1)} if is_refused else set())


def test_half_of_a_create_keyspace_is_unchecked_and_not_wrong(audited):
    assert found(audited({"a.py": 'q = ["CREATE KEYSPACE IF NOT EXISTS k", rest]'})) == {("unchecked-string", 1)}


def test_a_statement_that_the_lexer_does_not_see_as_a_string_is_named(audited):
    assert found(audited({"a.rs": "\nlet q = cql!(SELECT count(*) FROM t);"})) == {("unchecked-string", 2)}


@pytest.mark.parametrize(
    ("name", "code"),
    [
        ("a.py", 'q = " ".join(["DELETE FROM t", "WHERE k IN ?"])'),
        ("a.js", 'q = ["DELETE FROM t",\n"WHERE k IN ?"].join("\\n")'),
        ("A.java", 'String q = String.join(" ", "DELETE FROM t", "WHERE k IN ?");'),
        ("a.go", 'q := strings.Join([]string{"DELETE FROM t", "WHERE k IN ?"}, " ")'),
        ("a.yml", """command: sh -c "cqlsh db -e 'DELETE FROM t WHERE k IN (1)'" """),
        ("a.py", """os.system(f"cqlsh {host} -e 'DELETE FROM t WHERE k IN (1)'")"""),
    ],
)
def test_joined_lists_and_commands(audited, name, code):
    assert found(audited({name: code})) == {("in-write", 1)}


def test_an_aggregate_in_an_unrelated_file_is_not_used(audited):
    files = {"a/queries.py": 'q = f"SELECT {columns} FROM t"', "b/queries.py": 'total = "count(*)"'}
    assert audited(files).exit_code == 0
