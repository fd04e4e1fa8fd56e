import pickle

import pytest

from migrate.config.playbook import load_playbook
from migrate.cql.catalog import parse_schema
from migrate.errors import InputError
from migrate.plan.planner import plan_tables

SCHEMA = """
CREATE TABLE shop.orders (id int PRIMARY KEY, note text, total int);
CREATE TABLE shop.views (id int PRIMARY KEY, hits counter);
"""


def plans(tmp_path, tables, **flags):
    path = tmp_path / "shop.yaml"
    path.write_text(f"source: cassandra://127.0.0.1\nkeyspace: shop\ntables:\n  {tables}\n")
    return plan_tables(load_playbook(path, **flags), parse_schema(SCHEMA).keyspaces["shop"])


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ("order: {skip: true}", "has no table order. Did you mean orders"),
        ("orders: {transforms: [{dorp: {}}]}", "dorp: there is no such transform. Did you mean drop"),
        ("orders: {transforms: [{drop: {column: [note]}}]}", "no option column. Did you mean columns"),
        ("orders: {transforms: [{drop: {columns: [notes]}}]}", "no column notes. Did you mean note"),
        ("orders: {transforms: [{drop: {columns: [id]}}]}", "rows would merge"),
        ("views: {transforms: [{drop: {columns: [hits]}}]}", "Skip the table"),
        ("orders: {transforms: [{rename: {columns: {note: total}}}]}", "2 columns would be called total"),
        ("orders: {transforms: [{rename: {table: views}}]}", "would both fill shop.views"),
        ("orders: {unknown_ttl: default}", "has no default TTL"),
    ],
)
def test_mistakes_name_their_line(tmp_path, tables, message):
    with pytest.raises(InputError, match=rf"shop\.yaml:[34]: .*{message}"):
        plans(tmp_path, tables)


def test_transforms_apply_in_order_and_plans_can_travel(tmp_path):
    transforms = "[{rename: {table: sales, columns: {note: memo, total: sum}}}, {drop: {columns: [memo]}}]"
    (plan,) = plans(tmp_path, f"orders: {{transforms: {transforms}}}", only_tables=["orders"], target_keyspace="new")
    assert (plan.target.full_name, [column.name for column in plan.target.columns]) == ("new.sales", ["id", "sum"])
    assert plan.origin("sum") == "total"
    assert pickle.loads(pickle.dumps(plan)).digests() == plan.digests()
