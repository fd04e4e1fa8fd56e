"""Asks the cluster's failure detector whether a node is down, which no table shows.

A read at ALL is refused at once if one of its replicas is down, and the refusal says how many are up. The probe reads a
single token that the node owns. If the other replicas that answer account for all that are up, the node is down.
"""

import time
from contextlib import suppress

from cassandra import ConsistencyLevel

from migrate.cluster.channel import Channel, RefusedError
from migrate.cluster.nodes import Node
from migrate.cluster.session import Session
from migrate.cql.ddl import literal
from migrate.cql.quoting import qualified, quote_name
from migrate.errors import IncompleteError
from migrate.feeds.commit_log.replicas import Replicas
from migrate.wire.messages import ErrorCode

_CONNECT_SECONDS = 0.5
_ANSWER_SECONDS = 5.0
_RETRY_SECONDS = 3.0
_WHO = "SELECT host_id FROM system.local WHERE key = 'local'"


class DownProbe:
    def __init__(self, session: Session, keyspace: str) -> None:
        self._login, self._role, self._keyspace = session.login, session.role, keyspace
        self._channels: dict[str, Channel] = {}  # by host id
        self._retry_at: dict[str, float] = {}

    def close(self) -> None:
        while self._channels:
            self._channels.popitem()[1].close()

    def is_down(self, replicas: Replicas, host_id: str, table: str) -> bool:
        """In any doubt the answer is False."""
        node = replicas.nodes[host_id]
        if not node.tokens or self._answers(node):
            return False
        token = int(node.tokens[0])
        owners = replicas.owners_of(token)
        coordinator = next(filter(self._answers, [*owners, *replicas.nodes.values()]), None)
        if node not in owners or coordinator is None:
            return False
        alive = self._alive(self._channels[coordinator.host_id], table, token)
        return alive is not None and alive <= sum(self._answers(each) for each in owners if each != node)

    def _alive(self, channel: Channel, table: str, token: int) -> int | None:
        """Return how many of the token's replicas are up, or None unless the cluster says that one is down."""
        where = f"keyspace_name = {literal(self._keyspace)} AND table_name = {literal(table)}"
        try:
            columns = channel.query(
                f"SELECT column_name, kind, position FROM system_schema.columns WHERE {where}", _ANSWER_SECONDS
            )
            key = sorted((each["position"], each["column_name"]) for each in columns if each["kind"] == "partition_key")
            of_key = f"token({', '.join(quote_name(name) for _, name in key)})"
            bounds = f"{of_key} > {token - 1} AND {of_key} <= {token}"
            channel.query(
                f"SELECT {of_key} FROM {qualified(self._keyspace, table)} WHERE {bounds}",
                _ANSWER_SECONDS,
                ConsistencyLevel.ALL,
            )
        except IncompleteError as error:
            if isinstance(error, RefusedError) and error.reply.code == ErrorCode.UNAVAILABLE:
                return int(error.reply.info["alive_replicas"])
        return None

    def _answers(self, node: Node) -> bool:
        host_id = node.host_id
        if time.monotonic() < self._retry_at.get(host_id, 0):
            return False
        with suppress(IncompleteError):
            if host_id not in self._channels:
                self._channels[host_id] = Channel(self._login, self._role, node.address, _CONNECT_SECONDS)
            (row,) = self._channels[host_id].query(_WHO, _ANSWER_SECONDS)
            if str(row["host_id"]) == host_id:
                return True
        if channel := self._channels.pop(host_id, None):
            channel.close()
        self._retry_at[host_id] = time.monotonic() + _RETRY_SECONDS
        return False
