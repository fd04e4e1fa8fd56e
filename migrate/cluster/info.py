"""What a worker needs to know in order to connect to a cluster."""

from dataclasses import dataclass
from typing import NamedTuple

from migrate.cluster.login import Login
from migrate.config.capabilities import Capabilities
from migrate.config.endpoint import Address, Endpoint


class Member(NamedTuple):
    """A node of the chosen data centre, with the address at which it answered, or else the one that is listed."""

    host_id: str
    address: Address
    answered: bool


@dataclass(frozen=True)
class ClusterInfo:
    """A `Session` finds this out once. It can be pickled, and so travels to the workers inside a job."""

    login: Login
    nodes: tuple[Address, ...]  # the nodes of the chosen data centre, or the peers of Keyspaces, that answered
    partitioner: str  # the full class name
    release: tuple[int, ...]  # the Cassandra version that the cluster reports
    protocol: int  # the version of the native protocol
    data_center: str
    cluster_name: str
    members: tuple[Member, ...] = ()  # none for Keyspaces, whose peers are not nodes
    role: str = "cluster"  # "source" or "target", for messages

    @property
    def follows_members(self) -> bool:
        """Whether a pool should use whichever nodes the data centre has at the time, and prefer replicas.

        It does not if `nodes` has been replaced in order to read through certain nodes, nor before Cassandra 3.0.
        """
        whole = set(self.nodes) == {member.address for member in self.members if member.answered}
        return whole and len(self.members) > 1 and self.release >= (3,)

    @property
    def endpoint(self) -> Endpoint:
        return self.login.endpoint

    @property
    def capabilities(self) -> Capabilities:
        return self.endpoint.capabilities

    @property
    def has_unset_values(self) -> bool:
        """Whether a bound value can be left unset. Protocol v3 takes an unset value for a null."""
        return self.protocol >= 4
