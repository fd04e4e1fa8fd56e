"""A blocking session with a cluster, for metadata, DDL and small reads. Rows go through pool.py instead.

It holds one connection at a time. It moves to another node of the data centre when that connection is lost, or when the
node is frozen or shutting down, so one session can outlast a rolling restart.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from functools import cached_property
from threading import RLock
from typing import Any, Self

from cassandra.encoder import Encoder
from cassandra.query import bind_params

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.cluster.channel import (
    CONNECT_SECONDS,
    REQUEST_SECONDS,
    Channel,
    LoginMissingError,
    LoginRefusedError,
    NoPlainTextError,
    RefusedError,
    UnreachableError,
)
from migrate.cluster.info import ClusterInfo, Member
from migrate.cluster.login import Login
from migrate.cluster.nodes import Node, node_from_row
from migrate.cluster.topology import LOCAL_ROW, NodeContact, contact_nodes, read_peers
from migrate.config.did_you_mean import did_you_mean
from migrate.config.endpoint import Address, format_address
from migrate.errors import IncompleteError, InputError

RECONNECT_SECONDS = 60.0  # long enough for a node to restart
_RETRIES = 6
_FIRST_READ_SECONDS = 5.0  # before a read goes to another node. It doubles each time, in case the read is just slow.
_IDLE_SECONDS = 120.0  # load balancers drop idle connections silently
_REPEATABLE = re.compile(r"\s*(select|describe|alter|(create|drop) \w+ if)\b", re.IGNORECASE)
_READ = re.compile(r"\s*(select|describe)\b", re.IGNORECASE)
_ENCODER = Encoder()


class Session:
    """Connects when it is constructed. `role` is "source" or "target", for messages. Threads may share it."""

    def __init__(self, login: Login, role: str, clock: Clock = SYSTEM_CLOCK) -> None:
        self._clock = clock
        self.login, self.role = login.completed(role), role
        self.capabilities = login.endpoint.capabilities
        self._lock = RLock()
        self._addresses = list(self.login.contact_points)  # in the order in which they are tried
        self._host_ids: set[str] = set()  # of the data centre's nodes, once a node has listed them
        self._channel: Channel | None = None
        self._used_at = self._clock.monotonic()
        channel = self._first_connection()
        self.endpoint = self.login.endpoint
        try:
            self.protocol = channel.protocol
            self.local = self.query(LOCAL_ROW)[0]
            self.release = tuple(map(int, re.findall(r"\d+", self.local["release_version"].partition("-")[0])))
            self.members = self.read_members()
            self.data_center = self._choose_data_center()
            self._learn(self.members)
            # Reads are at LOCAL_QUORUM, so neither this connection nor its replacements may be in another data centre.
            if self.capabilities.visible_nodes and any(node.data_center != self.data_center for node in self.members):
                _ = self.cluster_info
                self.close()
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._channel:
            self._channel.close()
            self._channel = None

    def query(self, cql: str, params: Sequence[Any] = ()) -> list[dict[str, Any]]:
        """Run a statement at LOCAL_QUORUM and return every row. `params` replace each `%s`.

        Reads and DDL that is safe to repeat are retried after transient errors and lost connections.
        """
        statement = bind_params(cql, params, _ENCODER) if params else cql
        repeatable = _REPEATABLE.match(statement) is not None
        give_up_at, failures = math.inf, 0
        with self._lock:
            while True:
                hurried = len(self._host_ids) > 1 and _READ.match(statement)
                seconds = min(_FIRST_READ_SECONDS * 2**failures, REQUEST_SECONDS) if hurried else None
                try:
                    return self._connected().query(statement, seconds)
                except RefusedError as error:
                    if not (repeatable and error.transient and failures < _RETRIES):
                        raise
                    if len(self._host_ids) > 1:
                        self._leave_node()
                except UnreachableError as error:
                    lost = self._leave_node()
                    give_up_at = min(give_up_at, self._clock.monotonic() + RECONNECT_SECONDS)
                    # Without a connection nothing was sent, so any statement may wait for one.
                    if (lost and not repeatable) or self._clock.monotonic() >= give_up_at:
                        raise self._unreachable({lost: error}) if lost else error from None
                except BaseException:
                    self.close()  # after Ctrl-C, the unread reply would be taken for the next statement's
                    raise
                self._clock.sleep(min(0.05 * 2**failures, 2.0))
                failures += 1

    def read_members(self) -> list[Node]:
        """Read the current list of nodes: first the one that we are connected to, and then its peers everywhere."""
        with self._lock:
            while True:
                local, channel = self.query(LOCAL_ROW)[0], self._channel
                assert channel
                peers = read_peers(self.query, self.release[0], channel.address[1], self.login.proxy is not None)
                if self._channel is channel:  # otherwise two nodes have answered, and one would be listed twice
                    break
            members = [node_from_row(channel.address, local), *peers]
            if self._host_ids:
                self._learn(members)
            return members

    @cached_property
    def contacts(self) -> list[NodeContact]:
        """Which node answered, if any, at each contact point and at each peer of the chosen data centre."""
        connected, *peers = self.members
        if not self.capabilities.visible_nodes:
            return contact_nodes(self.login, self.role, [peer.address for peer in peers])
        addresses = [
            *self.login.contact_points,
            *(peer.address for peer in peers if peer.data_center == self.data_center),
        ]
        others = [address for address in addresses if address != connected.address]
        return [NodeContact(connected.address, connected), *contact_nodes(self.login, self.role, others)]

    @cached_property
    def cluster_info(self) -> ClusterInfo:
        """What workers need in order to connect. The first use of it logs in to every node."""
        members = self._local_members() if self.capabilities.visible_nodes else ()
        nodes = tuple(each.address for each in members if each.answered) or self._service_peers()
        if members:
            self._addresses = list(dict.fromkeys([*nodes, *self._addresses]))
        return ClusterInfo(
            self.login,
            nodes,
            self.local["partitioner"],
            self.release,
            self.protocol,
            self.data_center,
            self.local["cluster_name"],
            members,
            self.role,
        )

    def _service_peers(self) -> tuple[Address, ...]:
        return tuple(each.address for each in self.contacts if each.node) or self.endpoint.hosts

    def _local_members(self) -> tuple[Member, ...]:
        # Behind port mapping, a peer's address can lead to another cluster altogether: trust only known host ids.
        wanted = {node.host_id: node.address for node in self.members if node.data_center == self.data_center}
        by_id: dict[str, Address] = {}
        for each in self.contacts:
            if each.node and each.node.host_id in wanted:
                by_id.setdefault(each.node.host_id, each.address)
        if not by_id:
            raise IncompleteError(
                f"No node of the {self.role}'s data centre {self.data_center} answers from here. "
                "Name one of its nodes in the URL, by an address that this machine can reach."
            )
        absent = (Member(host_id, address, False) for host_id, address in wanted.items() if host_id not in by_id)
        return (*(Member(host_id, address, True) for host_id, address in by_id.items()), *absent)

    def _learn(self, members: Sequence[Node]) -> None:
        """Let each of the data centre's nodes stand in for one that goes down, whether or not it is up now."""
        if self.capabilities.visible_nodes:
            local = [node for node in members if node.data_center == self.data_center]
            self._host_ids = {node.host_id for node in local}
            self._addresses = list(dict.fromkeys([*self._addresses, *(node.address for node in local)]))

    def _leave_node(self) -> Address | None:
        """Close the connection, if there is one, and return its address, which is now the last to be tried."""
        address = self._channel.address if self._channel else None
        self._addresses.sort(key=lambda each: each == address)
        self.close()
        return address

    def _choose_data_center(self) -> str:
        names = sorted({node.data_center for node in self.members})
        chosen = self.endpoint.data_center or (self.login.proxy.data_center if self.login.proxy else None)
        if chosen is None and len(names) > 1 and self.capabilities.visible_nodes:
            raise InputError(
                f"The {self.role} has several data centres: {', '.join(names)}. "
                f"Choose the one to use by adding dc= to its URL, as in ?dc={names[0]}."
            )
        if chosen is not None and chosen not in names:
            raise InputError(f"The {self.role} has no data centre {chosen}. {did_you_mean(chosen, names)}")
        return chosen or self.members[0].data_center

    def _first_connection(self) -> Channel:
        """If the node needs a login or TLS that the URL lacks, cqlsh's files may have them."""
        try:
            return self._connected()
        except (LoginMissingError, NoPlainTextError) as error:
            login = self.login.as_cqlsh_would(self.role, with_certificates=isinstance(error, NoPlainTextError))
            if login is self.login:
                raise
        self.login = login
        return self._connected()

    def _connected(self) -> Channel:
        if self._clock.monotonic() - self._used_at > _IDLE_SECONDS or (self._channel and self._channel.is_stale()):
            self.close()
        self._used_at = self._clock.monotonic()
        if self._channel is None:
            self._channel = self._connect()
        return self._channel

    def _connect(self) -> Channel:
        timeout = max(CONNECT_SECONDS / len(self._addresses), 2.0)
        failures: dict[Address, UnreachableError] = {}
        refusal = None
        for address in self._addresses:
            try:
                channel = self._open(address, timeout)
            except UnreachableError as error:
                failures[address] = error
            except LoginRefusedError as error:
                if len(self._host_ids) < 2:
                    raise
                refusal = error  # it has worked before, so another node may take it
            else:
                self._addresses.sort(key=lambda each: each in failures)
                return channel
        raise UnreachableError(str(refusal)) if refusal else self._unreachable(failures)

    def _open(self, address: Address, timeout: float) -> Channel:
        """Connect, and make sure of the node: an address can lead to another data centre, or pass to another
        cluster."""
        channel = Channel(self.login, self.role, address, timeout)
        if not self._host_ids:
            return channel
        try:
            (row,) = channel.query(LOCAL_ROW, max(timeout, _FIRST_READ_SECONDS))
            if str(row.get("host_id")) not in self._host_ids:
                raise UnreachableError(f"the node there is not one of those in {self.data_center}")
        except BaseException:
            channel.close()
            raise
        return channel

    def _unreachable(self, failures: dict[Address, UnreachableError]) -> UnreachableError:
        places: dict[str, list[str]] = {}
        for address, error in failures.items():
            places.setdefault(str(error), []).append(format_address(address))
        lines = [f"Cannot reach the {self.role} at {', '.join(where)}: {why}." for why, where in places.items()]
        kind = (
            NoPlainTextError
            if any(isinstance(each, NoPlainTextError) for each in failures.values())
            else UnreachableError
        )
        return kind("\n".join(lines))
