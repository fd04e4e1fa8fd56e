"""Three nodes set up as in production: TLS, logins that survive the loss of a node, and Cassandra's own timeouts."""

import re
import ssl
import time
from contextlib import contextmanager

from cassandra import ConsistencyLevel
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import EXEC_PROFILE_DEFAULT
from cassandra.policies import ConstantReconnectionPolicy
from cassandra.query import SimpleStatement

from migrate.rehearsal.local import NodeSpec, local_cluster
from tests.support.nodes import driver_session, processes_in, started

_SETTINGS = {
    "commitlog_sync": "periodic",
    "commitlog_sync_period_in_ms": 10_000,
    "read_request_timeout_in_ms": 5_000,
    "range_request_timeout_in_ms": 10_000,
    "write_request_timeout_in_ms": 5_000,  # the default of two seconds is too little for nodes that share their cores
    "counter_write_request_timeout_in_ms": 5_000,
}
_HINTS_LISTED_SECONDS = 12  # A node lists its hints for another within ten seconds of seeing that one up.


def replication(factor):
    return f"replication = {{'class': 'NetworkTopologyStrategy', 'datacenter1': {factor}}}"


def driver_options(node):
    """The superuser's login, and a check of each node's certificate."""
    return {
        "ssl_context": ssl.create_default_context(cafile=node.certificates.ca),
        "auth_provider": PlainTextAuthProvider("cassandra", "cassandra"),
    }


class SecuredCluster:
    """`session` is the superuser's, at LOCAL_QUORUM. It gives up on a frozen node within seconds."""

    def __init__(self, nodes, session):
        self.nodes, self.session = nodes, session

    def add_reader(self, user, password, keyspace):
        """A role with the permissions that the manual asks for, and no more."""
        self.session.execute(f"CREATE ROLE {user} WITH LOGIN = true AND PASSWORD = '{password}'")
        for name in (keyspace, "system_views"):
            self.session.execute(f"GRANT SELECT ON KEYSPACE {name} TO {user}")

    @contextmanager
    def frozen(self, node):
        (jvm,) = processes_in(node.folder)
        jvm.suspend()
        try:
            yield
        finally:
            jvm.resume()

    def others_see(self, node, state):
        """Whether UP or DOWN is the last that each of the other nodes has logged about this one."""
        logs = ((each.folder / "cassandra.log").read_text() for each in self.nodes if each is not node)
        return all(re.findall(rf"{node.host}\S* is now (UP|DOWN)", log)[-1:] == [state] for log in logs)

    def is_whole(self):
        return all(self.others_see(node, "UP") for node in self.nodes)

    def wait_for_hints(self):
        """Returns once every node has received the writes that it missed."""
        time.sleep(_HINTS_LISTED_SECONDS)
        hints = SimpleStatement("SELECT files FROM system_views.pending_hints", consistency_level=ConsistencyLevel.ONE)
        for host in self.session.cluster.metadata.all_hosts():
            while any(files for (files,) in self.session.execute(hints, host=host)):
                time.sleep(1)


@contextmanager
def secured_cluster():
    spec = NodeSpec(password=True, tls=True, durable=True, yaml=_SETTINGS)
    alert = {"idle_heartbeat_interval": 2, "idle_heartbeat_timeout": 6}
    returning = ConstantReconnectionPolicy(0.5, None)
    with (
        started(local_cluster(spec, size=3, data_centers=["datacenter1"])) as nodes,
        driver_session(nodes[0], reconnection_policy=returning, **alert, **driver_options(nodes[0])) as session,
    ):
        # One more replica at a time, so that every quorum has the superuser. The read repairs the new replica.
        for factor in (2, 3):
            session.execute(f"ALTER KEYSPACE system_auth WITH {replication(factor)}")
            session.execute(SimpleStatement("SELECT * FROM system_auth.roles", consistency_level=ConsistencyLevel.ALL))
        session.get_execution_profile(EXEC_PROFILE_DEFAULT).consistency_level = ConsistencyLevel.LOCAL_QUORUM
        yield SecuredCluster(nodes, session)
