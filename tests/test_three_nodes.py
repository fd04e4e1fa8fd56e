"""Whatever needs a cluster of several nodes. The tests are together so that they can share one."""

import asyncio
import time
from contextlib import ExitStack, closing

import psutil
import pytest
from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT
from cassandra.query import SimpleStatement

from migrate.cluster import pool
from migrate.config.playbook import load_playbook
from migrate.rehearsal.local import NodeSpec, local_cluster
from migrate.state.directory import state_folder
from migrate.state.live import read_progress
from migrate.steps.check import check
from migrate.steps.context import Migration
from migrate.steps.create import create
from migrate.wire.messages import ReadRequest
from tests.support.astra import astra_bundle
from tests.support.future import integers_as_of
from tests.support.long import long
from tests.support.nodes import Cassandra, driver_session, processes_in, started
from tests.support.relay import relay_to
from tests.support.sessions import connect
from tests.support.trips import Trip, by_table, pick


@pytest.fixture(scope="module")
def nodes(request):
    # With a data centre and no dynamic snitch, each coordinator answers a read at LOCAL_ONE from its own replica.
    spec = NodeSpec(request.param, heap="512m", yaml={"dynamic_snitch": False})
    with started(local_cluster(spec, size=3, data_centers=["datacenter1"])) as nodes:
        yield nodes
    assert not any(processes_in(node.folder) or node.folder.exists() for node in nodes)


def on(*versions):
    return pytest.mark.parametrize("nodes", versions, indirect=True)


@on("5.0")
def test_the_nodes_form_a_cluster_on_loopback_alone(nodes):
    with driver_session(nodes[0]) as session:
        assert {host.address for host in session.cluster.metadata.all_hosts()} == {f"127.0.0.{n}" for n in (1, 2, 3)}
    for node in nodes:
        (jvm,) = processes_in(node.folder)
        assert {c.laddr.ip for c in jvm.net_connections() if c.status == psutil.CONN_LISTEN} == {node.host}
    with pytest.raises(ValueError, match="durable"):
        nodes[0].restart()


@on("5.0")
def test_a_target_of_three_nodes(nodes, source, keyspace, tmp_path):
    first, second, _ = nodes
    source.session.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, v text)")
    playbook = load_playbook(None, source=source.url, target=first.url, keyspace=keyspace)
    with Migration(playbook, tmp_path) as migration:
        create(migration)
        assert tuple(sorted(migration.target.cluster_info.nodes)) == tuple((node.host, node.port) for node in nodes)
    with Migration(playbook, tmp_path) as migration:
        result = check(migration)
    with driver_session(second) as driver:
        (row,) = driver.execute("SELECT replication FROM system_schema.keyspaces WHERE keyspace_name = %s", [keyspace])
    assert (result.exit_code, row.replication["datacenter1"]) == (0, "3")
    checks = {(each.subject, each.name): each for each in result.checks}
    assert checks["target", "nodes"].detail == "3 of 3 in datacenter1 answer."
    assert checks["target", "schema agreement"].status == "ok"


KEYS = range(60)
TABLES = """
    CREATE TABLE ks.bare (k int, c int, d int, PRIMARY KEY (k, c, d)) WITH speculative_retry = 'ALWAYS';
    CREATE TABLE ks.t (k int PRIMARY KEY, v int, s set<int>) WITH gc_grace_seconds = 0"""


@pytest.fixture
def replicated(nodes, cli, target, keyspace_name):
    """A trip from the cluster. Its own statements reach every replica."""
    with driver_session(nodes[0]) as session:
        session.get_execution_profile(EXEC_PROFILE_DEFAULT).consistency_level = ConsistencyLevel.ALL
        trip = Trip(cli, Cassandra(nodes[0].host, nodes[0].port, session), target, keyspace_name)
        trip.given(f"CREATE KEYSPACE {keyspace_name} WITH {replication(3)}")
        yield trip


def replication(factor):
    return f"replication = {{'class': 'SimpleStrategy', 'replication_factor': {factor}}}"


def write_past_one_replica(trip):
    """Leaves one replica of each row stale, as if its node had been down and no hints were kept. Returns the time.

    By `k % 6`, a key of `bare` and a set of `t`: 0 never expires and 1 expires, and the stale replica lacks both;
    2 expires and 3 does not, and the stale replica says the opposite. Row 4 of `t` has a key that outlives its cell for
    ever, and row 5 one that does so for a time.
    """

    def insert(kind, ttl):
        keys = [(k,) for k in KEYS if k % 6 == kind]
        trip.fill(f"INSERT INTO ks.bare (k, c, d) VALUES (?, 1, 2) USING TTL {ttl}", keys)
        trip.fill(f"UPDATE ks.t USING TTL {ttl} SET s = s + {{1}} WHERE k = ?", keys)

    insert(2, 0)
    insert(3, 900)
    trip.given(f"ALTER KEYSPACE {trip.keyspace} WITH {replication(2)}")
    since = time.time()
    for kind, ttl in enumerate((0, 900, 900, 0)):
        insert(kind, ttl)
    for kind, ttl in ((4, 0), (5, 900)):
        keys = [(k,) for k in KEYS if k % 6 == kind]
        trip.fill(f"INSERT INTO ks.t (k) VALUES (?) USING TTL {ttl}", keys)
        trip.fill("UPDATE ks.t USING TTL 600 SET v = 1 WHERE k = ?", keys)
    written = since, time.time()
    trip.given(f"ALTER KEYSPACE {trip.keyspace} WITH {replication(3)}")
    return written


def assert_exact(trip, copied, written):
    def kinds(*wanted):
        return [k for k in KEYS if k % 6 in wanted]

    def keys(table, second):
        return integers_as_of(trip.backend, f"SELECT k FROM {trip.keyspace}.{table}", int(second))

    assert pick(copied["bare"], "rows_written", "rows_with_unknown_expiry") == (40, 0)
    assert pick(copied["t"], "rows_written", "rows_with_unknown_expiry") == (60, 0)
    first, last = written
    assert (keys("bare", first + 894), keys("t", first + 894)) == (kinds(0, 1, 2, 3), list(KEYS))
    for second in (last + 906, 2**31 - 2):
        assert (keys("bare", second), keys("t", second)) == (kinds(0, 3), kinds(0, 3, 4))


def writes_taken(trip):
    session = trip.source.session
    cql = f"SELECT count FROM system_views.local_write_latency WHERE keyspace_name = '{trip.keyspace}' ALLOW FILTERING"
    hosts = sorted(session.cluster.metadata.all_hosts())
    statement = SimpleStatement(cql, consistency_level=ConsistencyLevel.ONE)
    return sum(count for host in hosts for (count,) in session.execute(statement, host=host))


@on("5.0", long("4.1"))
def test_expiries_are_exact_with_a_stale_replica_and_the_source_is_unchanged(replicated):
    trip = replicated
    trip.given(TABLES + "; CREATE INDEX ON ks.bare (c)")
    written = write_past_one_replica(trip)
    assert_exact(trip, trip.migrate(), written)
    trip.given("SELECT * FROM ks.bare; SELECT * FROM ks.t")  # repairs the rows that hide nothing too
    repaired = writes_taken(trip)
    trip("verify")  # which reads the future again, now of replicas that agree
    assert writes_taken(trip) == repaired
    assert (trip.count(trip.source, "bare"), trip.count(trip.source, "t")) == (40, 60)
    assert trip.count(trip.source, "bare WHERE c = 1") == 40
    assert sum(row.s == {1} for row in trip.given("SELECT s FROM ks.t")) == 40


def bytes_between_nodes(trip):
    session, statement = trip.source.session, SimpleStatement("SELECT sent_bytes FROM system_views.internode_outbound")
    return sum(
        sent for host in session.cluster.metadata.all_hosts() for (sent,) in session.execute(statement, host=host)
    )


@on("5.0")
def test_scans_and_reads_by_key_go_to_the_replicas_also_through_astras_proxy(replicated, nodes):
    trip, rows, size = replicated, 500, 6_000
    trip.given(
        f"ALTER KEYSPACE {trip.keyspace} WITH {replication(1)}; CREATE TABLE ks.t (k int, j text, v blob, PRIMARY KEY "
        "((k, j)))"
    )
    trip.fill("INSERT INTO ks.t (k, j, v) VALUES (?, 'é', ?)", [(k, bytes(size)) for k in range(rows)], at_once=16)
    hosts = {
        str(host.host_id): (host.address, nodes[0].port) for host in trip.source.session.cluster.metadata.all_hosts()
    }
    with astra_bundle(trip.cli.folder / "astra.zip", hosts):
        trip.playbook(source="cassandra://?bundle=astra.zip", workers=1, settle_seconds=0.3)
        trip("create")
        before = bytes_between_nodes(trip)
        assert trip("verify", "--repair")["t"]["repaired"] == rows  # which scans the rows, and then reads each by key
    # Through any node, each of the two would pass on 2/3 of the bytes. The estimate of the table's size passes on 2/15.
    assert bytes_between_nodes(trip) - before < rows * size / 2
    assert trip.count(trip.backend, "t") == rows


@on("5.0")
def test_a_session_and_a_pool_ride_out_a_frozen_node_and_a_rolling_restart(replicated, nodes, source, monkeypatch):
    """The nodes are reached only through relays, as behind NAT, and it is the relays that freeze and go down."""
    replicated.given("CREATE TABLE ks.t (k int PRIMARY KEY); INSERT INTO ks.t (k) VALUES (1)")
    select = f"SELECT k FROM {replicated.keyspace}.t"
    monkeypatch.setattr(pool, "_ABSENT_SECONDS", 0.5)

    async def scenario(session, first, second, third):
        async def both_read():
            assert await asyncio.to_thread(session.query, select) == [{"k": 1}]
            assert [page.count async for page in rows.pages(select, ReadRequest(), "read")] == [1]

        with closing(pool.ConnectionPool(session.cluster_info, 120)) as rows:
            await rows.connect(60)
            first.freeze()
            await asyncio.gather(both_read(), both_read())
            third.come_back()  # which was down when the session began
            for left in (third, first, second):
                left.come_back()
                for other in {first, second, third} - {left}:
                    other.go_down()
                await both_read()
            first.address = source.host, source.port  # the address passes to a node of another cluster
            first.come_back()
            second.go_down()
            asyncio.get_running_loop().call_later(2, third.come_back)
            await asyncio.gather(both_read(), both_read())

    with ExitStack() as stack:
        relays = [stack.enter_context(relay_to(node)) for node in nodes]
        pairs = (f"{node.host}:{node.port}=127.0.0.1:{relay.port}" for node, relay in zip(nodes, relays, strict=True))
        relays[2].go_down()
        with connect(f"{nodes[0].url}?address_map={','.join(pairs)}") as session:
            asyncio.run(scenario(session, *relays))


@on(long("5.0"))
def test_verify_goes_on_when_its_contact_point_is_frozen(replicated, nodes):
    trip, rows = replicated, 2_000
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v int)")
    trip.fill("INSERT INTO ks.t (k, v) VALUES (?, 1)", [(k,) for k in range(rows)])
    trip.migrate()
    trip.on(trip.backend, "DELETE FROM ks.t WHERE k = 7")
    trip.playbook(source_limits={"rows_per_second": 200}, settle_seconds=1)
    running, folder = trip.start("verify"), state_folder(trip.directory, trip.keyspace)
    running.wait_until(lambda: (progress := read_progress(folder)) and progress.held_by == "source_limits")
    (jvm,) = processes_in(nodes[0].folder)
    jvm.suspend()
    try:
        result = running.wait()
    finally:
        jvm.resume()
    assert (result.code, pick(by_table(result.json)["t"], "complete", "source_rows", "missing")) == (1, (True, rows, 1))
    for node in nodes[1:]:
        node._wait_for(rf"(?s){nodes[0].host}\S* is now DOWN.*{nodes[0].host}\S* is now UP")


@on("5.0")
def test_replicas_that_cannot_be_made_to_agree_need_a_choice(replicated):
    trip = replicated
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY) WITH read_repair = 'NONE'; INSERT INTO ks.t (k) VALUES (1)")
    trip("create")
    refusal = trip.cli("copy", "trip.yaml")
    assert refusal.code == 2 and "read_repair = 'BLOCKING'" in refusal.stdout + refusal.stderr
    assert trip.count(trip.backend, "t") == 0
    trip.given("ALTER TABLE ks.t WITH read_repair = 'BLOCKING'")
    assert pick(trip("copy")["t"], "rows_written", "rows_with_unknown_expiry") == (1, 0)


@on("5.0", long("4.1"))
def test_expiries_are_exact_with_a_stale_replica_while_a_node_is_down(replicated, nodes):
    """The node stays down, so this is the last test of each cluster."""
    trip = replicated
    trip.given(TABLES)
    written = write_past_one_replica(trip)
    thin = f"{trip.keyspace}_thin"
    trip.given(f"CREATE KEYSPACE {thin} WITH {replication(1)}; CREATE TABLE {thin}.t (k int PRIMARY KEY)")
    (jvm,) = processes_in(nodes[2].folder)
    jvm.terminate()
    for node in nodes[:2]:
        node._wait_for(f"{nodes[2].host}.* is now DOWN")
    assert_exact(trip, trip.migrate(), written)
    if nodes[0].spec.version == "5.0":  # a keyspace whose only replica of some rows is on that node
        (failed,) = (
            each for each in trip("check", "--keyspace", thin, code=1)["checks"] if each["name"] == "replication"
        )
        assert failed["status"] == "failed" and f"while {nodes[2].host}:" in failed["detail"]
        assert failed["detail"] in trip("copy", "--keyspace", thin, code=3)["error"]
