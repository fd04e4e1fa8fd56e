"""Keeps a pool's knowledge of a cluster up to date: which nodes it has now, and where its replicas are.

Rows of the system tables are read as JSON, because their columns differ between releases and workers have no driver.
"""

from __future__ import annotations

import json
from collections.abc import Sequence

from migrate.cluster.info import ClusterInfo
from migrate.cluster.nodes import Node, Row, node_from_row, peer_tables, peers_from_rows
from migrate.cluster.placement import Placement
from migrate.config.endpoint import Address
from migrate.wire.connection import Connection
from migrate.wire.messages import ErrorCode, ReadRequest, RequestError


class Membership:
    """Starts from what the session found. Every method that reads may raise RequestError."""

    def __init__(self, cluster_info: ClusterInfo) -> None:
        self.addresses = {member.host_id: member.address for member in cluster_info.members}  # in the data centre
        self._cluster_info = cluster_info
        self._nodes: Sequence[Node] = ()
        self._replication: dict[str, dict[str, str]] = {}
        self._placements: dict[str, Placement | None] = {}

    async def host_id(self, connection: Connection) -> str:
        """Return the host id of the node at the other end. If it is a stranger, the connection is closed."""
        try:
            rows = await read_json(connection, "host_id FROM system.local")
            if not rows or rows[0]["host_id"] not in self.addresses:
                raise RequestError(ErrorCode.CONNECTION_LOST, f"a node of another cluster answers at {connection.name}")
        except BaseException:
            connection.close()
            raise
        return str(rows[0]["host_id"])

    async def refresh(self, connection: Connection, address: Address) -> None:
        """Ask the node at this address for the nodes and the keyspaces that it knows."""
        info = self._cluster_info
        nodes = [node_from_row(address, row) for row in await read_json(connection, "* FROM system.local")]
        for table in peer_tables(info.release[0]):
            try:
                nodes += peers_from_rows(
                    await read_json(connection, f"* FROM {table}"), address[1], info.login.proxy is not None
                )
                break
            except RequestError as error:
                if error.code != ErrorCode.INVALID:
                    raise
        self.addresses = {node.host_id: node.address for node in nodes if node.data_center == info.data_center}
        keyspaces = await read_json(connection, "keyspace_name, replication FROM system_schema.keyspaces")
        replication = {row["keyspace_name"]: row["replication"] for row in keyspaces}
        if (_ring(nodes), replication) != (_ring(self._nodes), self._replication):
            self._nodes, self._replication, self._placements = nodes, replication, {}

    def placement(self, keyspace: str) -> Placement | None:
        """Return where the keyspace's replicas are, unless that is unknown or every node holds everything."""
        if keyspace not in self._placements:
            found = Placement.of(self._nodes, self._replication.get(keyspace, {}), self._cluster_info.data_center)
            useful = found and any(len(owners) < len(self.addresses) for owners in found.owners)
            self._placements[keyspace] = found if useful else None
        return self._placements[keyspace]


async def read_json(connection: Connection, selection: str) -> list[Row]:
    """Return every row of `SELECT selection`, which must be of a table that the node keeps for itself."""
    pages = await connection.every_page(f"SELECT JSON {selection}", ReadRequest())
    try:
        return [json.loads(value or b"") for page in pages for (value,) in page.values()]
    except ValueError:
        raise RequestError(ErrorCode.SERVER_ERROR, f"{connection.name} sent a row that is not JSON") from None


def _ring(nodes: Sequence[Node]) -> set[tuple[str, str, tuple[str, ...]]]:
    return {(node.host_id, node.rack, node.tokens) for node in nodes}
