import pytest

WIPE = 'q = "TRUNCATE users"\n'


def files_with_findings(result):
    return {finding.file for finding in result.findings}


@pytest.mark.parametrize(
    "line",
    [
        'x = "Select one from list"',
        'x = "Select item(s) from list"',
        'x = "Update your profile"',
        'x = "Delete file from disk"',
        'x = "Create user account"',
        'x = "truncate logs"',
        'x = "Truncate users"',
        'logger.debug("SELECT COUNT(*) FROM users")',
        'raise ValueError("TRUNCATE {}".format(name))',
        'if q.startswith("TRUNCATE users") or q == "TRUNCATE users": pass',
        'assert "TRUNCATE users" not in q',
        'parser.add_argument("--wipe", help="TRUNCATE users")',
        'div(className="truncate users")',
        'x = "SELECT COUNT(*) FROM a JOIN b ON a.k = b.k"',
        'x = "DELETE FROM a WHERE k IN (SELECT k FROM b)"',
        'x = "DELETE FROM a WHERE k IN ($1, $2)"',
    ],
)
def test_english_logs_and_sql_are_not_statements(audited, line):
    result = audited({"a.py": f"import cassandra\n{line}\n"}, "CREATE TABLE users (k int PRIMARY KEY)")
    assert (result.statements, result.findings) == (0, [])


@pytest.mark.parametrize(
    "code",
    [
        'q = "SELECT" + " count(*) FROM t"',
        r'q = "select\ncount(*) from t"',
        'q = "SELECT a + b, max(c) FROM t"',
        'q = "/* hint */ delete v from t where k in ?"',
        'q = f"update {table} set v = 1 where k in ?"',
        'q = "truncate users"',
        'q = "DELETE FROM t WHERE k IN ({})".format(",".join(marks))',
        'q = "DELETE FROM t WHERE k IN (" + ", ".join(marks) + ")"',
    ],
)
def test_a_statement_alone_in_its_file_is_not_passed_over(audited, code):
    assert audited({"a.py": code}, "CREATE TABLE users (k int PRIMARY KEY)").exit_code == 1


def test_a_file_that_names_no_database_goes_with_its_neighbours(audited):
    result = audited(
        {
            "billing/db.py": "import psycopg",
            "billing/queries.py": WIPE,
            "events/db.py": "import cassandra",
            "events/deep/queries.py": WIPE,
            "events/cache.py": "import sqlite3\n" + WIPE,
        }
    )
    assert files_with_findings(result) == {"events/deep/queries.py"}
    assert result.notes == ["Left out as SQL for another database: billing/queries.py, events/cache.py."]


@pytest.mark.parametrize("other", ["cursor", "pool"])
def test_in_a_file_with_two_databases_the_call_decides(audited, other):
    code = f'import cassandra, psycopg\n{other}.execute("TRUNCATE a")\nsession.execute("TRUNCATE b")\n'
    assert [finding.object for finding in audited({"a.py": code}).findings] == ["b"]


def test_what_only_cassandra_takes_counts_anywhere(audited):
    result = audited({"a.py": 'import sqlite3\nq = "SELECT COUNT(*) FROM t WHERE v = 1 ALLOW FILTERING"'})
    assert [finding.rule for finding in result.findings] == ["aggregate"]


def test_a_sql_file_in_a_folder_must_show_that_it_is_cassandras(audited):
    result = audited(
        {
            "db/V1.sql": "CREATE TABLE a (id serial PRIMARY KEY, name varchar(9));",
            "db/V2.sql": "TRUNCATE a;",
            "cassandra/V1.sql": "TRUNCATE b;",
        }
    )
    assert files_with_findings(result) == {"cassandra/V1.sql"}


def test_a_statement_that_cannot_be_followed_is_pointed_out(audited):
    (finding,) = audited({"a.py": 'import cassandra\nq = f"CREATE TABLE t ({columns}) {options}"'}).findings
    assert (finding.rule, finding.severity, finding.line) == ("unchecked-string", "info", 2)


@pytest.mark.parametrize(
    "code", ['String q = "truncate users";', 'var x = "truncate table users";', 'f("drop index i");']
)
def test_lower_case_statements(audited, code):
    assert audited({"A.java": code}).exit_code == 1


@pytest.mark.parametrize("name", ["db/schema.sql", "mysql/cassandra_import.sql"])
def test_a_comment_does_not_make_sql_count_as_cql(audited, name):
    sql = "-- one map<string, Info>, as on Cassandra\nCREATE TABLE a (id INT NOT NULL, PRIMARY KEY (id));\nTRUNCATE a;"
    result = audited({name: sql, "db/cassandra.py": "import cassandra"})
    assert (result.findings, result.to_json()["coverage"]["unread"]["other_database"]) == ([], [name])


def test_in_a_project_with_two_databases_the_table_decides(audited):
    files = {
        "schema.cql": "CREATE TABLE events (k int PRIMARY KEY);",
        "postgres/schema.sql": "CREATE TABLE users (k serial PRIMARY KEY);",
        "app/move.py": 'import cassandra\nrun("TRUNCATE users")\nrun("TRUNCATE events")\nrun("TRUNCATE cache")',
        "search/parse.py": 'q = "SELECT count(*) FROM table1"',
    }
    assert [finding.object for finding in audited(files).findings] == ["events", "cache"]


def test_cypher_is_not_cql(audited):
    assert audited({"a.cql": "CREATE INDEX ON :Person(name);\nMATCH (n:Person) RETURN n;"}).findings == []


def test_a_folder_of_shared_tests_holds_no_blocker(audited):
    (finding,) = audited({"persistence-tests/suite.py": WIPE}).findings
    assert finding.severity == "warning"
