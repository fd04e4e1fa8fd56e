"""The nodes that hold a keyspace."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from cassandra.metadata import ReplicationStrategy

from migrate.cluster.session import Session
from migrate.cluster.topology import LOCAL_ROW, Node
from migrate.errors import InputError


@dataclass(frozen=True)
class Replica:
    """A node. `datacenter` and `rack` are named as the driver's replication strategies expect."""

    node: Node = field(compare=False)
    host_id: str
    address: str  # what {address} stands for
    datacenter: str
    rack: str
    tokens: tuple[str, ...] = field(hash=False)


@dataclass(frozen=True)
class Placement:
    """The nodes of every data centre that holds the keyspace, by host id."""

    replicas: Mapping[str, Replica]
    replication: Mapping[str, str]
    durable_writes: bool

    @cached_property
    def digest(self) -> str:
        """Changes with the ring and with the keyspace's options, but not with a node's address."""
        ring = sorted((each.host_id, each.datacenter, each.rack, each.tokens) for each in self.replicas.values())
        described = repr((ring, sorted(self.replication.items()), self.durable_writes))
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    @cached_property
    def owners(self) -> Mapping[int, list[Replica]]:
        """The replicas of each node's token. It is empty for a strategy that the driver does not know."""
        options = dict(self.replication)
        strategy = ReplicationStrategy.create(options.pop("class"), options)
        ring = {int(token): each for each in self.replicas.values() for token in each.tokens}
        return strategy.make_token_replica_map(ring, sorted(ring)) if strategy else {}


def read_placement(session: Session, keyspace: str) -> Placement:
    rows = session.query("SELECT * FROM system_schema.keyspaces WHERE keyspace_name = %s", [keyspace])
    if not rows:
        raise InputError(f"The {session.role} has no keyspace {keyspace}.")
    replication = dict(rows[0]["replication"])
    nodes = session.read_members()
    peers = "system.peers_v2" if session.release >= (4,) else "system.peers"
    details = {str(row["host_id"]): row for row in session.query(f"SELECT * FROM {peers}") + session.query(LOCAL_ROW)}
    by_data_center = replication["class"].endswith("NetworkTopologyStrategy")
    replicas = {
        node.host_id: _replica(node, details.get(node.host_id, {}))
        for node in nodes
        if not by_data_center or replication.get(node.data_center, "0") != "0"
    }
    return Placement(replicas, replication, rows[0]["durable_writes"])


def _replica(node: Node, row: dict[str, Any]) -> Replica:
    address = node.address[0]
    if "broadcast_address" in row:  # the node that we are connected to, perhaps by the name of a load balancer
        address = row["broadcast_address"] if row["rpc_address"] in (None, "0.0.0.0", "::") else row["rpc_address"]
    tokens = tuple(sorted(row.get("tokens") or ()))
    return Replica(node, node.host_id, address, node.data_center, row.get("rack") or "", tokens)
