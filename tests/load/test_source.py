"""What a copy asks of the source, and what it does when the source cannot answer."""


def test_reads_never_fall_below_local_quorum(trip):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int); INSERT INTO ks.t (k, v) VALUES (1, 1)")
    trip.given(
        f"ALTER KEYSPACE {trip.keyspace} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 3}}"
    )
    assert trip.count(trip.source, "t") == 1  # at ONE
    assert "LOCAL_QUORUM" in trip.migrate(code=3)["error"]
    assert trip.count(trip.backend, "t") == 0


def test_no_step_writes_to_the_source(trip):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int); INSERT INTO ks.t (k) VALUES (1) USING TTL 5000")
    trip.playbook(steps=["assess", "create", "copy", "sync", "verify"])
    trip("run")
    writes = (
        f"SELECT count FROM system_views.local_write_latency WHERE keyspace_name = '{trip.keyspace}' ALLOW FILTERING"
    )
    assert trip.given(writes) == [(1,)]
