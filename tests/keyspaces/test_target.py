import re

import hcl2

from migrate.cql.catalog import build_schema, load_schema, parse_schema
from migrate.cql.script import read_script
from migrate.keyspaces.rules import check_schema, refusal
from migrate.keyspaces.target import target_cql, target_schema
from migrate.keyspaces.terraform import terraform
from migrate.steps.assess import AssessOptions, assess
from tests.support.corpus import on_each_corpus, on_each_corpus_at_length
from tests.support.nodes import drop_keyspaces

AWKWARD = parse_schema(
    f"""USE k;
    CREATE TYPE inner (v vector<float, 2>); CREATE TYPE outer (i inner);
    CREATE TYPE broken (x frozen<nowhere>); CREATE TYPE needy (b frozen<broken>);
    CREATE TYPE {"n" * 49} (x int);
    CREATE TABLE changed (k list<int> PRIMARY KEY, o outer, p 'PointType', l list<set<int>>)
        WITH default_time_to_live = 700000000;
    CREATE TABLE "_odd" (k int PRIMARY KEY);
    CREATE TABLE uses_needy (k int PRIMARY KEY, n frozen<needy>);
    CREATE TABLE uses_long (k int PRIMARY KEY, n frozen<{"n" * 49}>);
    CREATE TABLE keyless (k int);
    CREATE TABLE mixed (k int PRIMARY KEY, c counter, "v\nDROP KEYSPACE k;" vector<int, 1>);
    CREATE TABLE deep (k int PRIMARY KEY, v {"frozen<list<" * 9}int{">>" * 9});"""
)


def corpus_schemas(corpus):
    return [load_schema([path]) for path in sorted((corpus / "schemas").iterdir())]


def test_each_object_takes_its_nearest_form_or_is_left_out_with_a_finding():
    script = target_cql(target_schema(AWKWARD))
    target = parse_schema(script).keyspaces["k"]
    changed, odd = target.tables.values()
    assert [str(column.type) for column in changed.columns] == [
        "frozen<list<int>>", "outer", "blob", "list<frozen<set<int>>>",
    ]  # fmt: skip
    assert changed.default_ttl == 630_720_000
    assert odd.name.startswith("odd_")
    assert [(name, str(each.fields[0][1])) for name, each in target.types.items()] == [
        ("inner", "frozen<list<float>>"),
        ("outer", "frozen<inner>"),
    ]
    blocked = {finding.object for finding in check_schema(AWKWARD) if finding.severity == "blocker"}
    for name in ("broken", "needy", "uses_needy", "keyless", "mixed", "deep"):
        assert f"-- Left out: k.{name}." in script
        assert f"k.{name}" in blocked
    assert "-- Left out: k.uses_long." in script


@on_each_corpus
def test_the_rules_refuse_nothing_in_a_target_script(corpus):
    for schema in [AWKWARD, *corpus_schemas(corpus)]:
        statements = list(read_script(target_cql(target_schema(schema))))
        for place, statement in enumerate(statements):
            assert refusal(statement, build_schema(statements[:place])) is None
        assert [each for each in check_schema(build_schema(statements)) if each.severity == "blocker"] == []


def create(rehearsal, name, schema):
    """Runs the schema's target.cql with other keyspace names, and returns the number of tables that then exist."""
    target, session = target_schema(schema), rehearsal.session
    script = target_cql(target)
    names = {each: f"{name}_{place}" for place, each in enumerate(target)}
    for old, new in names.items():
        script = re.sub(rf'(?m)^(CREATE \w+ IF NOT EXISTS )"?{old}"?(?=[ .])', rf"\g<1>{new}", script)
    for statement in re.findall(r"(?ms)^CREATE .*?;$", script):
        session.execute(statement)
    query = "SELECT table_name FROM system_schema_mcs.tables WHERE keyspace_name = %s"
    return sum(len(list(session.execute(query, [each]))) for each in names.values())


def test_the_rehearsal_target_takes_the_nearest_forms(rehearse, keyspace_name):
    assert create(rehearse(ddl_seconds=0), keyspace_name, AWKWARD) == 2


@on_each_corpus_at_length
def test_the_rehearsal_target_takes_the_script_of_every_corpus_schema(corpus, rehearse, target, keyspace_name):
    rehearsal = rehearse(ddl_seconds=0)
    for place, schema in enumerate(corpus_schemas(corpus)):
        left_out = {finding.object for finding in check_schema(schema) if finding.rule == "undefined-type"}
        wanted = [table for table in schema.tables() if table.full_name not in left_out]
        assert create(rehearsal, f"{keyspace_name}_{place}", schema) == len(wanted)
        drop_keyspaces([target], keyspace_name)  # each DDL statement costs the node more, the more tables it has


def test_terraform_describes_the_table():
    schema = parse_schema(
        r"""CREATE TABLE "1k".t (k int, c int, s text STATIC, m map<int, text>, PRIMARY KEY (k, c))
        WITH CLUSTERING ORDER BY (c DESC) AND default_time_to_live = 60 AND comment = '${a} %{b} "\ $1';"""
    )
    text = terraform(target_schema(schema))
    options = hcl2.SerializationOptions(strip_string_quotes=True, explicit_blocks=False, with_comments=False)
    keyspace, table = hcl2.loads(text, serialization_options=options)["resource"]
    assert keyspace["aws_keyspaces_keyspace"]["_1k"]["name"] == "1k"
    table = table["aws_keyspaces_table"]["_1k-t"]
    assert (table["keyspace_name"], table["default_time_to_live"]) == ("${aws_keyspaces_keyspace._1k.name}", 60)
    types = {"k": "int", "c": "int", "s": "text", "m": "map<int, text>"}
    assert table["schema_definition"] == [
        {
            "column": [{"name": name, "type": kind} for name, kind in types.items()],
            "partition_key": [{"name": "k"}],
            "clustering_key": [{"name": "c", "order_by": "DESC"}],
            "static_column": [{"name": "s"}],
        }
    ]
    assert r'message = "\u0024{a} \u0025{b} \"\\ $1"' in text


def test_terraform_has_the_permanent_settings_and_never_plans_to_remove_them():
    keyspaces = target_schema(
        parse_schema("USE k; CREATE TABLE a (k int PRIMARY KEY); CREATE TABLE b (k int PRIMARY KEY);")
    )
    keyspaces["k"].ttl_on = keyspaces["k"].timestamps_on = {"a"}
    keyspaces["k"].regions = ("us-east-2", "eu-west-1")
    options = hcl2.SerializationOptions(strip_string_quotes=True, explicit_blocks=False, with_comments=False)
    resources = hcl2.loads(terraform(keyspaces), serialization_options=options)["resource"]
    keyspace, a, b = (body for each in resources for named in each.values() for body in named.values())
    assert keyspace["replication_specification"] == [
        {"replication_strategy": "MULTI_REGION", "region_list": ["us-east-2", "eu-west-1"]}
    ]
    assert a["ttl"] == a["client_side_timestamps"] == [{"status": "ENABLED"}]
    assert not {"ttl", "client_side_timestamps"} & b.keys()
    lifecycle = [{"prevent_destroy": True, "ignore_changes": ["client_side_timestamps", "ttl"]}]
    assert a["lifecycle"] == b["lifecycle"] == lifecycle


def test_terraform_leaves_to_cql_what_the_provider_refuses():
    schema = parse_schema(
        """USE k; CREATE TYPE u (a int); CREATE TABLE a (k frozen<u> PRIMARY KEY);
        CREATE TABLE b ("K" int PRIMARY KEY); CREATE TABLE c (k frozen<list<int>> PRIMARY KEY);"""
    )
    text = terraform(target_schema(schema))
    assert len(hcl2.loads(text)["resource"]) == 1
    assert all(f"# Create k.{name} from target.cql" in text for name in "abc")


def test_assess_writes_the_settings_of_the_playbook_as_the_user_has_edited_it(tmp_path):
    (tmp_path / "k.cql").write_text("CREATE TABLE k.t (k int PRIMARY KEY, v int);")
    (tmp_path / "playbooks").mkdir()
    (tmp_path / "playbooks" / "k.yaml").write_text(
        "{source: 'cassandra://127.0.0.1', keyspace: k, regions: [us-east-2, eu-west-1]}"
    )
    assess(AssessOptions(schema=[tmp_path / "k.cql"]), tmp_path)
    text, script = (tmp_path / "target.tf").read_text(), (tmp_path / "target.cql").read_text()
    assert all(each in text for each in ("client_side_timestamps {", "ttl {", '["us-east-2", "eu-west-1"]'))
    assert "'eu-west-1': '3'" in script and "'client_side_timestamps': {'status': 'enabled'}" in script
