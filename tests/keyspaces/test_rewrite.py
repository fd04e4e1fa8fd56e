import pytest

from migrate.cql.catalog import parse_schema
from migrate.errors import InputError
from migrate.keyspaces.rewrite import dropped, keyspace_ddl, table_ddl, target_table, type_ddl, types_in_order

SHOP = parse_schema(
    """CREATE KEYSPACE shop WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 3}; USE shop;
    CREATE TYPE point (x int); CREATE TYPE place (at list<frozen<point>>); CREATE TYPE unused (x int);
    CREATE TABLE t (k int, c int, s text STATIC MASKED WITH DEFAULT, p frozen<place>, PRIMARY KEY (k, c))
    WITH COMPACT STORAGE AND CLUSTERING ORDER BY (c DESC) AND comment = 'it''s' AND default_time_to_live = 60
    AND cdc = true AND gc_grace_seconds = 1;
    CREATE TABLE u (k int PRIMARY KEY) WITH comment = '' AND default_time_to_live = 0 AND cdc = false AND caching = {};
    CREATE INDEX by_c ON t (c);"""
).keyspaces["shop"]


def test_a_table_keeps_its_shape_and_the_honoured_options():
    assert table_ddl(target_table(SHOP.tables["t"], "New"), {"ttl": {"status": "enabled"}}) == (
        """CREATE TABLE IF NOT EXISTS "New".t (
    k int,
    c int,
    s text STATIC,
    p frozen<place>,
    PRIMARY KEY (k, c)
) WITH CLUSTERING ORDER BY (c DESC)
    AND default_time_to_live = 60
    AND comment = 'it''s'
    AND custom_properties = {'ttl': {'status': 'enabled'}};"""
    )
    assert target_table(SHOP.tables["u"], "new").options == {}


def test_a_keyspace_is_single_region():
    assert keyspace_ddl("a") == "CREATE KEYSPACE IF NOT EXISTS a WITH replication = {'class': 'SingleRegionStrategy'};"


def test_types_come_in_waves():
    waves = types_in_order(SHOP.tables.values(), "new")
    assert [[each.full_name for each in wave] for wave in waves] == [["new.point"], ["new.place"]]
    assert type_ddl(waves[1][0]) == "CREATE TYPE IF NOT EXISTS new.place (\n    at list<frozen<point>>\n);"
    waves = types_in_order([], "new", [SHOP.types["place"], SHOP.types["unused"]])
    assert [[each.name for each in wave] for wave in waves] == [["point", "unused"], ["place"]]


def test_an_undefined_type_is_named():
    with pytest.raises(InputError, match="'nowhere'"):
        types_in_order(parse_schema("CREATE TABLE t (k nowhere PRIMARY KEY)").tables(), "new")


def test_what_is_left_behind_is_listed():
    assert [(item.object, item.what) for item in dropped(SHOP)] == [
        ("shop.by_c", "index on t"),
        ("shop.t", "COMPACT STORAGE"),
        ("shop.t", "cdc"),
        ("shop.t", "masks on s"),
        ("shop", "replication {'class': 'NetworkTopologyStrategy', 'dc1': '3'}"),
        ("shop", "table options caching, gc_grace_seconds"),
    ]
