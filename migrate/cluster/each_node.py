"""Asks each node of a cluster directly, for things that a node knows only about itself."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

from migrate.cluster.channel import Channel, RefusedError
from migrate.cluster.session import Session
from migrate.cluster.topology import LOCAL_ROW, NODES_AT_ONCE, Node
from migrate.config.endpoint import Address
from migrate.errors import IncompleteError
from migrate.wire.messages import ErrorCode

T = TypeVar("T")
_PAUSES = 0.05, 0.1, 0.2, 0.4, 0.8  # seconds. They are short, because writes may be frozen meanwhile.


@dataclass(frozen=True)
class Answers(Generic[T]):
    by_host_id: dict[str, T]
    unreachable: list[str]  # for each node that gave no answer, its address, its data centre and the reason


def _open_node(session: Session, node: Node) -> tuple[Channel, dict[str, Any]]:
    """Connect to exactly this node. Returns the connection, for the caller to close, and the row of `system.local`."""
    # Behind port mapping, a contact point can reach a node whose listed address leads nowhere, or to another node.
    known = (each.address for each in session.contacts if each.node and each.node.host_id == node.host_id)
    address = next(known, node.address)
    try:
        return _open_at(session, node, address)
    except IncompleteError:
        if address != node.address:  # the node may have come back from a restart at a new address
            with suppress(IncompleteError):
                return _open_at(session, node, node.address)
        raise


def _open_at(session: Session, node: Node, address: Address) -> tuple[Channel, dict[str, Any]]:
    channel = Channel(session.login, session.role, address)
    try:
        (local,) = channel.query(LOCAL_ROW)
        if str(local.get("host_id")) != node.host_id:
            raise IncompleteError("another node answers at its address")
    except BaseException:
        channel.close()
        raise
    return channel, local


def _despite_server_errors(ask: Callable[[], T]) -> T:
    """A node's views of its tables fail for a moment while any keyspace is being created or dropped."""
    for pause in _PAUSES:
        try:
            return ask()
        except RefusedError as error:
            if error.reply.code != ErrorCode.SERVER_ERROR:
                raise
        time.sleep(pause)
    return ask()


def ask_each(session: Session, nodes: Sequence[Node], question: Callable[[Channel, dict[str, Any]], T]) -> Answers[T]:
    """Call `question` for all the nodes in parallel, with a connection to each and its row of `system.local`."""
    answers: dict[str, T] = {}

    def ask(node: Node) -> str | None:
        try:
            channel, local = _open_node(session, node)
            with closing(channel):
                answers[node.host_id] = _despite_server_errors(partial(question, channel, local))
        except IncompleteError as error:
            return f"{node} ({str(error).splitlines()[0].rstrip('.')})"
        return None

    _ = session.contacts  # fill the cache once, before the threads need it
    with ThreadPoolExecutor(NODES_AT_ONCE) as pool:
        problems = list(pool.map(ask, nodes))
    return Answers(answers, [problem for problem in problems if problem])
