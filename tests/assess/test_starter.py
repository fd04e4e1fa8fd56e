import re

from migrate.config.playbook import load_playbook
from migrate.cql.catalog import parse_schema
from migrate.plan.planner import plan_tables
from tests.support.assessing import SHOP, assess_files

AWKWARD = """USE "_On";
CREATE TABLE "null" (k int PRIMARY KEY, "a]
#" vector<int, 2>);
CREATE TABLE "_007" (k int PRIMARY KEY);
CREATE TABLE near (k vector<int, 2> PRIMARY KEY);
"""


def plans(path, schema=AWKWARD):
    playbook = load_playbook(path, source="cassandra://127.0.0.1")
    return {plan.source.name: plan.target for plan in plan_tables(playbook, parse_schema(schema).keyspaces["_On"])}


def test_names_are_mended_but_data_is_left_behind_only_by_choice(tmp_path):
    assess_files(tmp_path, AWKWARD)
    path = tmp_path / "out" / "playbooks" / "_On.yaml"
    targets = plans(path)
    assert targets.keys() == {"null", "_007", "near"}
    assert len(targets["null"].columns) == 2
    assert re.fullmatch(r"On_\w+\.007_\w+", targets["_007"].full_name)

    path.write_text(re.sub(r"(?m)^    # (?=transforms|skip|  -)", "    ", path.read_text()))
    targets = plans(path)
    assert targets.keys() == {"null", "_007"}
    assert len(targets["null"].columns) == 1


def test_several_remedies_for_one_table_can_all_be_chosen(tmp_path):
    schema = """USE "_On"; CREATE TABLE "_t" (k int PRIMARY KEY, v vector<int, 2>, d duration, kept int);
    CREATE TABLE u (k int PRIMARY KEY, v vector<int, 2> MASKED WITH DEFAULT, d duration);
    CREATE TABLE w (k vector<int, 2> PRIMARY KEY, d duration);"""
    assess_files(tmp_path, schema)
    path = tmp_path / "out" / "playbooks" / "_On.yaml"
    path.write_text(re.sub(r"(?m)^    # (?=transforms|skip|  -)", "    ", path.read_text()))
    columns = {name: [column.name for column in table.columns] for name, table in plans(path, schema).items()}
    assert columns == {"_t": ["k", "kept"], "u": ["k"]}


def test_a_playbook_without_remedies_takes_a_pasted_one(tmp_path):
    assess_files(tmp_path)
    path = tmp_path / "out" / "playbooks" / "shop.yaml"
    path.write_text(path.read_text() + "tables:\n  users:\n    skip: true\n")
    assert load_playbook(path, source="cassandra://127.0.0.1").tables["users"].skip


def test_a_playbook_is_replaced_until_it_is_edited(tmp_path):
    path = tmp_path / "out" / "playbooks" / "shop.yaml"
    assess_files(tmp_path)
    assert not assess_files(tmp_path, workload={}, target="keyspaces://eu-west-1").kept
    playbook = load_playbook(path, source="cassandra://127.0.0.1")
    assert (playbook.target.region, playbook.workload) == ("eu-west-1", tmp_path / "workload.yaml")

    edited = path.read_text().replace("freeze", "dual_writes", 1)
    path.write_text(edited)
    assert assess_files(tmp_path, SHOP).kept == [path]
    assert path.read_text() == edited


def test_a_keyspace_name_cannot_lead_out_of_the_folder(tmp_path):
    result = assess_files(tmp_path, 'CREATE TABLE "../../x".t (k int PRIMARY KEY);')
    assert result.files[-1].resolve().parent == tmp_path / "out" / "playbooks"
