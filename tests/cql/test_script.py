import pytest

from migrate.cql import script
from migrate.cql.catalog import load_schema, parse_schema
from migrate.cql.schema import ScriptProblem
from migrate.cql.script import read_file, read_script, script_files
from migrate.errors import InputError
from tests.support.corpus import on_each_corpus

FIRST = "CREATE TABLE k.a (k int PRIMARY KEY) WITH comment = 'one';\n"
LAST = "CREATE TABLE k.z (k int PRIMARY KEY) WITH comment = 'last';\n"


def outline(text):
    return [(item.line, type(item).__name__) for item in read_script(text)]


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        ("CREATE TABLE k.b (k int,\n v);", "on line 3, expected"),
        ("CREATE TABLE k.b (k int PRIMARY KEY", "on line 3"),
        ("CREATE TABLE k.b (k int PRIMARY KEY) WITH comment = 'open;", "quote opened on line 2"),
        ('CREATE TABLE k."b (k int PRIMARY KEY);', "never closed"),
        ("CRAETE TABLE k.b (\n k int PRIMARY KEY\n);", "'CRAETE'"),
        ("CREATE TABLE {{keyspace}}.b (k int PRIMARY KEY);", "'{'"),
        ("/* never closed", "never closed"),
        ("GRANT SELECT ON t TO 'open;", "quote opened on line 2"),
        ("CREATE MATERIALIZED VIEW 1 AS\nSELECT * FROM t;", "'1'"),
        ("BEGIN BATCH\nINSERT INTO t (a) VALUES (;\nDELETE FROM t WHERE a = 1;\nAPPLY BATCH;", "on line 3"),
    ],
)
def test_a_broken_statement_costs_only_itself(broken, cause):
    schema = parse_schema(f"{FIRST}{broken}\n{LAST}", "a.cql")
    (problem,) = schema.problems
    assert (problem.file, problem.line, problem.is_prose) == ("a.cql", 2, False)
    assert cause in problem.message
    assert [(table.name, table.options["comment"]) for table in schema.tables()] == [("a", "one"), ("z", "last")]


def test_a_forgotten_semicolon_is_forgiven():
    text = "USE k\nCREATE TABLE a (k int PRIMARY KEY)\nDROP TABLE b\nDESCRIBE TABLES\n"
    text += "ALTER TABLE a\nDROP c\nSELECT * FROM a"
    assert outline(text) == [
        (1, "Use"),
        (2, "CreateTable"),
        (3, "Drop"),
        (4, "Command"),
        (5, "AlterTable"),
        (7, "Select"),
    ]


def test_a_cqlsh_transcript():
    text = f"""$ cqlsh -u me

Warning: Using a password on the command line interface can be insecure.
Recommendation: use the credentials file to securely provide the password.

Connected to Bob's Cluster at 127.0.0.1:9042
[cqlsh 6.1.0 | Cassandra 4.1.3 | CQL spec 3.4.6 | Native protocol v5]
Use HELP for help.
\x1b[0;1;31mme@cqlsh>\x1b[0m use k;
me@cqlsh:k> CREATE TABLE b (
        ... k int PRIMARY KEY);
me@cqlsh:k> desc schema

{FIRST}
me@cqlsh:k> exit
"""
    schema = parse_schema(text)
    assert [(table.full_name, table.line) for table in schema.tables()] == [("k.b", 10), ("k.a", 14)]
    assert schema.problems == []


@pytest.mark.parametrize(
    "title", ["Bob's schema (March)", "Schema export", "=====", "Use this on staging", "Copy of Bob's"]
)
def test_a_title_is_not_a_broken_statement(title):
    schema = parse_schema(f"{title}\n{FIRST}{LAST}")
    assert [table.name for table in schema.tables()] == ["a", "z"]
    assert all(problem.is_prose for problem in schema.problems)


def test_what_a_file_only_points_at_is_reported():
    omitted = "/*\nWarning: Table {}.old omitted because it uses constructs not compatible with CQL.\n*/\n"
    schema = parse_schema(omitted.format("k") + omitted.format('"OpsCenter"') + "SOURCE 'more.cql'")
    assert [(problem.line, problem.is_prose) for problem in schema.problems] == [(2, False), (7, True)]


def test_statements_in_comments_and_strings_stay_there():
    text = "/* a;\nDROP TABLE a; */ -- DROP TABLE a;\n// it's\n# DROP\nINSERT INTO t (a) VALUES ('x;\nDROP TABLE a;');"
    assert outline(text) == [(5, "Insert")]


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_files_as_editors_save_them(tmp_path, newline):
    path = tmp_path / "a.cql"
    path.write_text(f"-- café\n{FIRST}\ufeff{LAST}", encoding="utf-8-sig", newline=newline)
    assert load_schema([path]) == parse_schema(FIRST + LAST)
    assert [statement.line for statement in read_file(path)] == [2, 3]


def test_unusable_files_are_named(tmp_path, monkeypatch):
    path = tmp_path / "a.cql"
    with pytest.raises(InputError, match=r"a\.cql: No such file"):
        load_schema([path])
    with pytest.raises(InputError, match="holds no file"):
        load_schema([tmp_path])
    for failed_export in ("", "Connection error: unable to connect\n"):
        path.write_text(failed_export)
        with pytest.raises(InputError, match="Found no keyspace"):
            load_schema([path])
    path.write_text(FIRST, encoding="utf-16")
    with pytest.raises(InputError, match="Save it as UTF-8"):
        load_schema([path])
    path.write_text(FIRST)
    monkeypatch.setattr(script, "MAX_FILE_BYTES", 10)
    with pytest.raises(InputError, match="over the limit"):
        load_schema([path])


def test_a_folder_is_read_in_migration_order(tmp_path):
    wanted = ["V1__b.cql", "V1.1__a.cql", "V1_2__a.CQL", "V2__a.cql", "V10__a.cql", "x/2.up.cql", "x/10.up.cql"]
    for name in [*wanted, "U2__undo.cql", "x/2.down.cql", "notes.md", ".git/a.cql"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    assert script_files([tmp_path, tmp_path / "V2__a.cql"]) == [tmp_path / name for name in wanted]


@on_each_corpus
def test_every_query_in_the_corpus_is_read(corpus):
    for path in (corpus / "queries").iterdir():
        items = list(read_file(path))
        assert items
        assert [item for item in items if isinstance(item, ScriptProblem)] == []


def test_compact_tables_are_read_from_the_comments_of_a_real_describe(source41, keyspace_name):
    source41.create_keyspace(keyspace_name)
    for table in ("a (k int, c text, v blob, PRIMARY KEY (k, c))", '"B" (k int PRIMARY KEY, x int)'):
        source41.session.execute(f"CREATE TABLE {keyspace_name}.{table} WITH COMPACT STORAGE")
    text = "\n\n".join(row.create_statement for row in source41.session.execute(f"DESCRIBE KEYSPACE {keyspace_name}"))
    schema = parse_schema(text)
    assert schema.problems == []
    assert {
        each.name: ([column.name for column in each.columns], each.compact_storage) for each in schema.tables()
    } == {
        "a": (["k", "c", "v"], True),
        "B": (["k", "x"], True),
    }
    assert all(text.split("\n")[each.line - 1].startswith("CREATE TABLE") for each in schema.tables())


def test_a_table_that_an_old_cqlsh_prints_roughly_is_read_and_reported():
    warning = "/*\nWarning: Table k.a omitted because it has constructs not compatible with CQL.\n\nApproximate:\n\n"
    schema = parse_schema(warning + "CREATE TABLE k.a (key blob PRIMARY KEY) WITH COMPACT STORAGE;\n*/\n")
    assert ([table.line for table in schema.tables()], [problem.line for problem in schema.problems]) == ([6], [2])


@pytest.mark.parametrize(("setting", "mark"), [("/", "\n/"), (r"\nGO", "\ngo"), ('"$$"', "$$"), ("^@@$", " @@")])
def test_a_changeset_can_have_its_own_delimiter(setting, mark):
    text = f"--changeset a:1 endDelimiter:{setting}\nTRUNCATE cargo{mark}\nDROP TABLE b{mark}\n--changeset a:2\nUSE c;"
    assert [kind for _, kind in outline(text)] == ["Truncate", "Drop", "Use"]


def test_what_scylladb_describes():
    schema = parse_schema(
        "CREATE KEYSPACE k WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': ['r1', 'r2']};"
        "CREATE TABLE k.t (a int PRIMARY KEY) WITH cdc = {'enabled': 'true'} AND tombstone_gc = {'mode': 'timeout'};"
        "ALTER TABLE k.t_scylla_cdc_log WITH comment = 'CDC log for k.t';"
    )
    assert (schema.problems, schema.keyspaces["k"].replication["dc1"]) == ([], "2")
