"""Real Cassandra nodes as fixtures. Each starts at its first use, unless TEST_<FIXTURE>_URL names a running one."""

import os
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from urllib.parse import urlsplit

import psutil
import pytest
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, Session
from cassandra.policies import RetryPolicy, RoundRobinPolicy

from migrate.rehearsal.local import RANDOM, NodeSpec, NoJavaError, local_node
from tests.support.agent import agent_flags


@dataclass(frozen=True)
class Cassandra:
    """A node, and a plain driver session as the reader and writer that owes nothing to the code under test."""

    host: str
    port: int
    session: Session

    @property
    def url(self):
        return f"cassandra://{self.host}:{self.port}"

    def create_keyspace(self, name):
        self.session.execute(
            f"CREATE KEYSPACE {name} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}"
        )


class _QueueingConnection(Cluster.connection_class):
    """The driver fails a request when large ones before it have filled the socket. Here it waits its turn."""

    _socket_writable = property(lambda self: True, lambda self, _: None)


class _RetryingViews(RetryPolicy):
    """A node's views fail for a moment while another test creates or drops a keyspace."""

    def on_request_error(self, query, consistency, error, retry_num):
        if "system_views." not in getattr(query, "query_string", "") or retry_num > 20:
            return super().on_request_error(query, consistency, error, retry_num)
        time.sleep(0.05)
        return self.RETRY, None


@contextmanager
def driver_session(node, **cluster_options):
    """A session that takes no interest in the schema. Otherwise it would query the node after anybody's DDL."""
    profile = ExecutionProfile(
        load_balancing_policy=RoundRobinPolicy(), retry_policy=_RetryingViews(), request_timeout=60
    )
    with Cluster(
        [node.host],
        node.port,
        protocol_version=4,
        connection_class=_QueueingConnection,
        execution_profiles={EXEC_PROFILE_DEFAULT: profile},
        schema_metadata_enabled=False,
        schema_event_refresh_window=-1,
        token_metadata_enabled=False,
        connect_timeout=30,
        control_connection_timeout=30,
        **cluster_options,
    ) as cluster:
        yield cluster.connect()


@contextmanager
def started(nodes):
    """Enter `local_node(...)` or its kin. Without the Java that it needs the test skips, but fails in CI."""
    with ExitStack() as stack:
        try:
            running = stack.enter_context(nodes)
        except NoJavaError as error:
            if os.environ.get("CI") == "true":
                raise
            pytest.skip(str(error))
        yield running


def processes_in(folder):
    return [process for process in psutil.process_iter(["cwd"]) if process.info["cwd"] == str(folder)]


@dataclass(frozen=True)
class _Running:
    host: str
    port: int


_SPECS = {
    "source": NodeSpec(heap="2g"),
    "target": NodeSpec(heap="2g"),  # also the rehearsal target's backend
    "source41": NodeSpec("4.1"),
    "source311": NodeSpec("3.11", partitioner=RANDOM),
    # Each dropped table ends a segment of the commit log, which a reader that is starting or short of CPU can miss.
    "source_without_drops": NodeSpec(),
}


@contextmanager
def _shared_node(name):
    spec = _SPECS[name]
    with (
        TemporaryDirectory() as folder,
        local_node(replace(spec, java_flags=agent_flags(folder)) if spec.version == "5.0" else spec) as node,
    ):
        yield node


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(config):
    """Under `pytest -n`, nodes start once, for all the processes. One that lacks its Java is left to its fixture."""
    stack = ExitStack()
    config.add_cleanup(stack.close)

    def start(name):
        if (variable := f"TEST_{name.upper()}_URL") not in os.environ:
            with suppress(NoJavaError):
                os.environ[variable] = stack.enter_context(_shared_node(name)).url

    with ThreadPoolExecutor() as threads:
        list(threads.map(start, _SPECS))


def _node_fixture(name):
    @pytest.fixture(scope="session", name=name)
    def fixture(nodes_in_use):
        with ExitStack() as stack:
            if url := os.environ.get(f"TEST_{name.upper()}_URL"):
                node = _Running(urlsplit(url).hostname, urlsplit(url).port)
            else:
                node = stack.enter_context(started(_shared_node(name)))
            session = stack.enter_context(driver_session(node, max_schema_agreement_wait=0))  # it has no peers
            cassandra = Cassandra(node.host, node.port, session)
            if name != "source_without_drops":
                nodes_in_use.append(cassandra)
            yield cassandra

    return fixture


source, target, source41, source311, source_without_drops = map(_node_fixture, _SPECS)


@pytest.fixture(scope="session")
def nodes_in_use():
    return []


@pytest.fixture
def keyspace_name(nodes_in_use):
    """An unused name. Afterwards, keyspaces whose names start with it are dropped from every node."""
    name = f"t{uuid.uuid4().hex[:12]}"
    yield name
    drop_keyspaces(nodes_in_use, name)


def drop_keyspaces(nodes, prefix):
    drops = [
        node.session.execute_async(f'DROP KEYSPACE IF EXISTS "{row.keyspace_name}"')
        for node in nodes
        for row in node.session.execute("SELECT keyspace_name FROM system_schema.keyspaces")
        if row.keyspace_name.startswith(prefix)
    ]
    for drop in drops:
        drop.result()


@pytest.fixture
def keyspace(source, keyspace_name):
    """The name of an empty keyspace on `source`."""
    source.create_keyspace(keyspace_name)
    return keyspace_name
