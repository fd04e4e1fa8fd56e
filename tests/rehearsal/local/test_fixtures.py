import pytest


@pytest.mark.parametrize(
    ("fixture", "version", "partitioner"),
    [
        ("source", "5.0.", "Murmur3"),
        ("target", "5.0.", "Murmur3"),
        ("source41", "4.1.", "Murmur3"),
        ("source311", "3.11.", "Random"),
    ],
)
def test_each_release_runs_views_sasi_and_functions(request, keyspace_name, fixture, version, partitioner):
    node = request.getfixturevalue(fixture)
    run = node.session.execute
    local = run("SELECT release_version, partitioner FROM system.local").one()
    assert local.release_version.startswith(version)
    assert partitioner in local.partitioner

    node.create_keyspace(keyspace_name)
    table = f"{keyspace_name}.t"
    run(f"CREATE TABLE {table} (k int PRIMARY KEY, v int)")
    if partitioner == "Murmur3":  # the only one that SASI supports
        run(f"CREATE CUSTOM INDEX ON {table} (v) USING 'org.apache.cassandra.index.sasi.SASIIndex'")
    run(
        f"CREATE MATERIALIZED VIEW {keyspace_name}.by_v AS SELECT * FROM {table} "
        "WHERE k IS NOT NULL AND v IS NOT NULL PRIMARY KEY (v, k)"
    )
    run(
        f"CREATE FUNCTION {keyspace_name}.twice(n int) RETURNS NULL ON NULL INPUT RETURNS int "
        "LANGUAGE java AS 'return 2 * n;'"
    )
    run(f"INSERT INTO {table} (k, v) VALUES (1, 21)")
    assert run(f"SELECT {keyspace_name}.twice(v) FROM {table}").one()[0] == 42


def test_columns_can_be_masked(source, keyspace):
    source.session.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, v text MASKED WITH DEFAULT)")
    masks = source.session.execute("SELECT * FROM system_schema.column_masks WHERE keyspace_name = %s", [keyspace])
    assert [mask.column_name for mask in masks] == ["v"]
