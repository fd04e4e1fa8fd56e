"""A node of a cluster, as the system tables describe it. Workers import this module, so it does without the driver."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address
from typing import Any

from migrate.config.endpoint import Address, format_address

Row = dict[str, Any]


@dataclass(frozen=True)
class Node:
    address: Address
    host_id: str
    data_center: str
    schema_version: str
    rack: str = ""
    tokens: tuple[str, ...] = field(default=(), repr=False)  # as text, since each partitioner has its own kind

    def __str__(self) -> str:
        return f"{format_address(self.address)} in {self.data_center}"


def node_from_row(address: Address, row: Row) -> Node:
    return Node(
        address,
        str(row.get("host_id")),
        row["data_center"],
        str(row.get("schema_version")),
        row.get("rack") or "",
        tuple(row.get("tokens") or ()),
    )


def peer_tables(major_release: int) -> list[str]:
    """Return the tables that may list a node's peers, best first. DSE 6 reports 4.0 without having the newer one."""
    return ["system.peers_v2", "system.peers"] if major_release >= 4 else ["system.peers"]


def peers_from_rows(rows: Iterable[Row], usual_port: int, by_host_id: bool = False) -> list[Node]:
    """`usual_port` is assumed where the table lists no port. `by_host_id` is for nodes behind Astra's proxy."""
    # A node that has left can leave a row behind with most of its cells empty.
    members = (row for row in rows if row.get("host_id") and row.get("data_center"))
    if by_host_id:
        return [node_from_row((str(row["host_id"]), usual_port), row) for row in members]
    return [node_from_row(_peer_address(row, usual_port), row) for row in members]


def _peer_address(row: Row, usual_port: int) -> Address:
    host = row.get("native_address") or row.get("native_transport_address") or row.get("rpc_address")
    if host is None or _shortest(host) in ("0.0.0.0", "::"):
        host = row["peer"]
    return _shortest(host), row.get("native_port") or usual_port


def _shortest(host: str) -> str:
    """Java writes out every group of an IPv6 address."""
    with suppress(ValueError):
        return str(ip_address(host))
    return host
