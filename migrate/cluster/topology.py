"""The nodes of a cluster: how its system tables list them, and which of them can be reached from this machine."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass

from migrate.cluster.channel import Channel, RefusedError
from migrate.cluster.login import Login
from migrate.cluster.nodes import Node as Node
from migrate.cluster.nodes import Row, node_from_row, peer_tables, peers_from_rows
from migrate.config.endpoint import Address
from migrate.errors import IncompleteError

LOCAL_ROW = "SELECT * FROM system.local WHERE key = 'local'"
_CONTACT_SECONDS = 2.0
NODES_AT_ONCE = 64


@dataclass(frozen=True)
class NodeContact:
    """The node that answered at an address, or why none did."""

    address: Address
    node: Node | None = None
    problem: str = ""


def read_peers(
    query: Callable[[str], list[Row]], major_release: int, usual_port: int, by_host_id: bool = False
) -> list[Node]:
    """Return the other nodes of the cluster. The last two arguments are those of `peers_from_rows`."""
    *newer, oldest = peer_tables(major_release)
    for table in newer:
        with suppress(RefusedError):
            return peers_from_rows(query(f"SELECT * FROM {table}"), usual_port, by_host_id)
    return peers_from_rows(query(f"SELECT * FROM {oldest}"), usual_port, by_host_id)


def contact_nodes(login: Login, role: str, addresses: Iterable[Address]) -> list[NodeContact]:
    """Log in at all the addresses in parallel, and find out which node answers at each."""

    def contact(address: Address) -> NodeContact:
        try:
            with closing(Channel(login, role, address, _CONTACT_SECONDS)) as channel:
                return NodeContact(address, node_from_row(address, channel.query(LOCAL_ROW)[0]))
        except IncompleteError as error:
            return NodeContact(address, problem=str(error))

    with ThreadPoolExecutor(NODES_AT_ONCE) as pool:
        return list(pool.map(contact, dict.fromkeys(addresses)))
