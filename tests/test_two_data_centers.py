"""Whatever needs a cluster of two data centres, with one node in each. The tests are together to share it."""

import time
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import pytest
from cassandra import ConsistencyLevel
from cassandra.concurrent import execute_concurrent_with_args
from cassandra.query import SimpleStatement

from migrate.cluster.activity import read_activity, written_tables
from migrate.cluster.inventory import inventory
from migrate.cluster.quorum import quorum_problem
from migrate.cluster.truncation import truncations, was_truncated
from migrate.load.data_centers import DataCenterGaps, missing_from_data_center
from migrate.rehearsal.local import NodeSpec, local_cluster
from tests.support.long import long
from tests.support.nodes import driver_session, started
from tests.support.sessions import connect

TABLES = {
    "whole": "(k int PRIMARY KEY, v int)",
    "half": "(k int PRIMARY KEY, v int)",
    "series": "(k int, j text, c int, PRIMARY KEY ((k, j), c)) WITH CLUSTERING ORDER BY (c DESC)",
    "statics": "(k int, c int, s int STATIC, PRIMARY KEY (k, c))",
    "large": "(k int PRIMARY KEY, v blob)",
    "busy": "(k int PRIMARY KEY)",
}


class Cluster:
    """The keyspace `shop` began in dc1. dc2 was added later, has not been rebuilt, and holds only the later writes."""

    def __init__(self, nodes, driver):
        self.nodes, self.driver = nodes, driver
        driver.execute("CREATE KEYSPACE shop WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 1}")
        for name, definition in TABLES.items():
            driver.execute(f"CREATE TABLE shop.{name} {definition}")
        # This makes it most likely, on 3.11, that a read by key would involve the other data centre.
        driver.execute("ALTER TABLE shop.half WITH speculative_retry = 'ALWAYS'")
        self.fill("INSERT INTO shop.half (k, v) VALUES (?, 0)", range(100))
        self.fill("INSERT INTO shop.series (k, j, c) VALUES (0, '', ?)", range(20))
        self.fill("INSERT INTO shop.statics (k, s) VALUES (?, 0)", range(3))
        driver.execute(
            "ALTER KEYSPACE shop WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 1, 'dc2': 1}"
        )
        self.fill("INSERT INTO shop.whole (k, v) VALUES (?, 0)", range(100))
        self.fill("INSERT INTO shop.half (k, v) VALUES (?, 0)", range(100, 200))
        self.fill("INSERT INTO shop.series (k, j, c) VALUES (0, '', ?)", range(20, 200))

    def fill(self, cql, keys):
        statement = self.driver.prepare(cql)
        statement.consistency_level = ConsistencyLevel.ALL
        execute_concurrent_with_args(self.driver, statement, [(key,) for key in keys])

    def url(self, number):
        return f"{self.nodes[number - 1].url}?dc=dc{number}"

    def rows_in_dc2(self, table):
        (host,) = (host for host in self.driver.cluster.metadata.all_hosts() if host.datacenter == "dc2")
        return len(list(self.driver.execute(f"SELECT k FROM shop.{table}", host=host)))  # at LOCAL_ONE


@pytest.fixture(scope="module")
def cluster(request):
    # A node lists hints once their file is closed. With small files, that happens while their owner is still down.
    hints = {"max_hints_file_size_in_mb": 1, "hints_flush_period_in_ms": 200}
    spec = NodeSpec(request.param, heap="512m", durable=request.param == "5.0", yaml=hints)
    with started(local_cluster(spec, data_centers=["dc1", "dc2"])) as nodes, driver_session(nodes[0]) as driver:
        yield Cluster(nodes, driver)


def on(*versions):
    return pytest.mark.parametrize("cluster", versions, indirect=True)


def gaps_of(session, *names, keyspace="shop"):
    schema = inventory(session, keyspace).keyspaces[keyspace]
    return missing_from_data_center(session, schema, [schema.tables[name] for name in names])


def data_center_checks(cli, source_url, target, code):
    flags = ["--source", source_url, "--target", target.url, "--keyspace", "shop", "--unknown-ttl", "none"]
    result = cli("check", *flags, "--target-keyspace", "never_created", "--json")
    assert result.code == code, result.stdout + result.stderr
    return [(each["status"], each["detail"]) for each in result.json["checks"] if each["name"] == "data centres"]


@on("5.0", long("3.11"))
def test_check_fails_from_a_data_center_that_was_not_rebuilt(cluster, cli, target):
    found = data_center_checks(cli, cluster.url(2), target, code=1)
    assert [status for status, _ in found] == ["failed"] * 3
    for (_, detail), name in zip(found, ["half", "series", "statics"], strict=True):
        assert f"rows of shop.{name} that were sampled in dc1" in detail
        assert "`nodetool rebuild --keyspace shop -- dc1` on every node of dc2" in detail

    found = data_center_checks(cli, cluster.url(1), target, code=0)
    assert found == [("ok", "dc1 has every row that was sampled in dc2.")]
    assert [cluster.rows_in_dc2(name) for name in ("half", "series", "statics")] == [100, 180, 0]  # none was repaired

    for name in ("half", "series", "statics"):  # a read of every replica repairs them
        list(
            cluster.driver.execute(
                SimpleStatement(f"SELECT * FROM shop.{name}", consistency_level=ConsistencyLevel.ALL)
            )
        )
    with connect(cluster.url(2)) as session:
        assert gaps_of(session, *TABLES) == DataCenterGaps(compared_with=["dc1"])


@on("5.0")
def test_replicas_that_cannot_give_a_quorum_leave_it_unknown(cluster):
    cluster.driver.execute("CREATE KEYSPACE thin WITH replication = {'class': 'NetworkTopologyStrategy', 'dc1': 1}")
    cluster.driver.execute("CREATE TABLE thin.t (k int PRIMARY KEY)")
    cluster.fill("INSERT INTO thin.t (k) VALUES (?)", range(3))
    with connect(cluster.url(1)) as session:
        assert gaps_of(session, "t", keyspace="thin") == DataCenterGaps()  # dc2 does not hold the keyspace
    with connect(cluster.url(2)) as session:
        gaps = gaps_of(session, "t", keyspace="thin")
    (reason,) = gaps.unchecked
    assert gaps.missing == {}
    assert reason.startswith("It is not known whether dc2 has all the rows that dc1 has. Cannot read thin.t")


@on("5.0")
def test_simple_strategy_is_named_as_the_cause_of_a_missing_quorum(cluster):
    cluster.driver.execute(
        "CREATE KEYSPACE simple WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 1}"
    )
    cluster.driver.execute("CREATE TABLE simple.t (k int PRIMARY KEY)")
    with connect(cluster.url(1)) as session:
        keyspaces = inventory(session, "simple").keyspaces | inventory(session, "shop").keyspaces
        assert quorum_problem(session, keyspaces["shop"]) is None
        problem = quorum_problem(session, keyspaces["simple"])
    assert "NetworkTopologyStrategy" in problem and "down" not in problem


@on("5.0")
def test_rows_that_come_go_and_expire_raise_no_alarm(cluster):
    stop = Event()

    def application():
        number = 0
        while not stop.is_set():
            cluster.driver.execute(f"INSERT INTO shop.busy (k) VALUES ({number % 7})")
            cluster.driver.execute(f"DELETE FROM shop.busy WHERE k = {(number + 3) % 7}")
            cluster.driver.execute(f"INSERT INTO shop.busy (k) VALUES ({number + 7}) USING TTL 1")
            number += 1
        return number

    with connect(cluster.url(2)) as session, ThreadPoolExecutor() as threads:
        writing = threads.submit(application)
        try:
            found = [gaps_of(session, "busy") for _ in range(3)]
        finally:
            stop.set()
    assert writing.result() > 7
    assert found == [DataCenterGaps(compared_with=["dc1"])] * 3


@on("5.0")
def test_writes_are_counted_in_every_data_center(cluster):
    with connect(cluster.url(1)) as session:
        before = read_activity(session, "shop")
        cluster.fill("INSERT INTO shop.whole (k, v) VALUES (?, 1)", range(5))
        written = written_tables(before, read_activity(session, "shop"))
    assert written["whole"] == 10


def test_one_data_center_has_nothing_to_compare(source, keyspace):
    source.session.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY)")
    with connect(source.url) as session:
        assert gaps_of(session, "t", keyspace=keyspace) == DataCenterGaps()


@on("5.0")
def test_a_node_that_stops_and_returns(cluster, cli, target):
    second = cluster.nodes[1]
    cluster.driver.execute("TRUNCATE shop.busy")
    table_id = str(cluster.driver.execute("SELECT * FROM system_schema.tables WHERE keyspace_name = 'shop'").one().id)
    with connect(cluster.url(1)) as session:
        with connect(cluster.url(2)) as other:
            truncated = truncations(other)[table_id]
        before = read_activity(session, "shop")
        second.stop()
        try:
            down = read_activity(session, "shop")
            assert [each.split(" (")[0] for each in down.unreachable] == [f"{second.host}:{second.port} in dc2"]
            assert (written_tables(before, down), written_tables(down, down)) == (None, None)
            ((status, detail),) = data_center_checks(cli, cluster.url(1), target, code=0)
            assert (status, "no node of dc2 answers" in detail) == ("warning", True)
            session.query("INSERT INTO shop.large (k, v) VALUES (1, %s)", [bytes(1_100_000)])
            deadline = time.monotonic() + 60
            while not (hints := read_activity(session, "shop").pending_hints) and time.monotonic() < deadline:
                time.sleep(0.1)
            assert hints == [f"127.0.0.1:{second.port} in dc1 holds hints for 127.0.0.2:{second.port} in dc2"]
        finally:
            second.start()
        back = read_activity(session, "shop")
    assert (back.unreachable, written_tables(before, back)) == ([], None)
    with connect(cluster.url(2)) as other:
        assert any(truncated.values())
        assert not was_truncated(truncated, truncations(other)[table_id])
