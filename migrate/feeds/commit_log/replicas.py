"""The nodes that hold a keyspace."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from migrate.cluster.nodes import Node
from migrate.cluster.placement import Placement, replication_factor
from migrate.cluster.session import Session
from migrate.errors import InputError


@dataclass(frozen=True)
class Replicas:
    """The nodes of every data centre that holds the keyspace, and what {address} stands for, both by host id."""

    nodes: Mapping[str, Node] = field(compare=False)
    addresses: Mapping[str, str]
    replication: Mapping[str, str]
    durable_writes: bool
    digest: str  # changes with the ring and with the keyspace's options, but not with a node's address

    def owners_of(self, token: int) -> list[Node]:
        """Return the token's replicas in all data centres, or none if the strategy is not known."""
        return [self.nodes[host_id] for each in self._placements for host_id in each.owners_of(token)]

    @cached_property
    def _placements(self) -> list[Placement]:
        nodes = list(self.nodes.values())
        found = (Placement.of(nodes, self.replication, name) for name in {node.data_center for node in nodes})
        return list(filter(None, found))


def read_replicas(session: Session, keyspace: str) -> Replicas:
    rows = session.query("SELECT * FROM system_schema.keyspaces WHERE keyspace_name = %s", [keyspace])
    if not rows:
        raise InputError(f"The {session.role} has no keyspace {keyspace}.")
    replication, durable_writes = dict(rows[0]["replication"]), rows[0]["durable_writes"]
    members = [replace(node, tokens=tuple(sorted(node.tokens))) for node in session.read_members()]
    nodes = {node.host_id: node for node in members if replication_factor(replication, node.data_center) != 0}
    addresses = {host_id: node.address[0] for host_id, node in nodes.items()}
    # The node at the URL may have been reached through a load balancer.
    (local,) = session.query("SELECT host_id, rpc_address, broadcast_address FROM system.local WHERE key = 'local'")
    if (host_id := str(local["host_id"])) in nodes:
        everywhere = local["rpc_address"] in (None, "0.0.0.0", "::")
        addresses[host_id] = local["broadcast_address" if everywhere else "rpc_address"]
    ring = sorted((node.host_id, node.data_center, node.rack, node.tokens) for node in nodes.values())
    described = repr((ring, sorted(replication.items()), durable_writes))
    return Replicas(nodes, addresses, replication, durable_writes, hashlib.sha256(described.encode()).hexdigest()[:16])
