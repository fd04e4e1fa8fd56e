"""`create` and `reset`, once the source's schema has changed under tables that `create` made."""

from migrate.steps.create import create
from migrate.steps.reset import reset
from tests.support.aws import ServiceTrip

SCHEMA = """
    CREATE TYPE ks.point (x int); CREATE TYPE ks.place (at frozen<point>); CREATE TYPE ks.spare (at frozen<point>);
    CREATE TABLE ks.plain (k int PRIMARY KEY, v int); CREATE TABLE ks.a (k int PRIMARY KEY, p frozen<point>);
    CREATE TABLE ks.b (k int PRIMARY KEY, ps list<frozen<place>>)"""
CHANGES = """
    CREATE TYPE ks.tag (name text); ALTER TABLE ks.plain ADD "Tag" frozen<tag>; ALTER TYPE ks.point ADD y int;
    CREATE TABLE ks.later (k int PRIMARY KEY)"""


def layout(trip, node):
    where = f"WHERE keyspace_name = '{trip.keyspace}'"
    return (
        trip.rows(node, f"SELECT table_name, column_name, type, kind FROM system_schema.columns {where}"),
        trip.rows(node, f"SELECT type_name, field_names, field_types FROM system_schema.types {where}"),
    )


def test_create_alters_what_it_can_and_reset_replaces_a_type(trip, rehearse):
    trip.given(SCHEMA)
    run = ServiceTrip(trip, rehearse(ddl_seconds=0.05))
    run(create)
    trip.given(CHANGES)
    before = layout(trip, trip.backend)
    assert f'ALTER TABLE {trip.keyspace}.plain ADD "Tag" frozen<tag>;' in run(create, dry_run=True).statements
    assert layout(trip, trip.backend) == before

    result = run(create)
    assert result.created == [f"{trip.keyspace}.later"] and result.exit_code == 1
    a, b = result.refused
    assert "the type point of its column p has gained the field y" in a.reason and "its column ps" in b.reason
    assert "`reset --table a --table b --yes`" in a.remedy

    trip.playbook(only_tables=["a", "b"])
    assert run(reset, confirm=lambda _: True, save=False).exit_code == 0
    trip.playbook(only_tables=None)
    assert run(create).exit_code == 0
    assert layout(trip, trip.backend) == layout(trip, trip.source)
