"""Which nodes of one data centre hold the replicas of each token, for one keyspace."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from migrate.cluster.nodes import Node
from migrate.cluster.ring import TokenRange

Owners = frozenset[str]  # host ids

SIMPLE, BY_DATA_CENTER = "SimpleStrategy", "NetworkTopologyStrategy"


def strategy_of(replication: Mapping[str, str]) -> str:
    return replication.get("class", "").rpartition(".")[2]


def replication_factor(replication: Mapping[str, str], data_center: str) -> int | None:
    """Return the factor of which LOCAL_QUORUM needs a majority there, or None if the strategy is not known."""
    name = {SIMPLE: "replication_factor", BY_DATA_CENTER: data_center}.get(strategy_of(replication))
    return None if name is None else int(replication.get(name, "0").partition("/")[0])


@dataclass(frozen=True)
class Placement:
    """`owners[i]` hold the tokens above `tokens[i - 1]`, up to and including `tokens[i]`. The first part wraps."""

    tokens: list[int]
    owners: list[Owners]

    @classmethod
    def of(cls, nodes: Sequence[Node], replication: Mapping[str, str], data_center: str) -> Placement | None:
        """`nodes` are those of every data centre. Returns None for an unknown strategy or partitioner."""
        factor, by_rack = replication_factor(replication, data_center), strategy_of(replication) == BY_DATA_CENTER
        nodes = [node for node in nodes if node.tokens and (node.data_center == data_center or not by_rack)]
        try:
            by_token = {int(token): node for node in nodes for token in node.tokens}
        except ValueError:
            return None
        if factor is None or not by_token:
            return None
        tokens, wanted = sorted(by_token), min(factor, len(nodes))
        ring = [by_token[token] for token in tokens]
        repeats = factor - len({node.rack for node in nodes}) if by_rack else factor
        replicas = (_replicas(ring, start, wanted, repeats) for start in range(len(ring)))
        return cls(tokens, [frozenset(n.host_id for n in each if n.data_center == data_center) for each in replicas])

    def index(self, token: int) -> int:
        return bisect_left(self.tokens, token) % len(self.tokens)

    def indexes(self, tokens: np.ndarray) -> np.ndarray:
        """Return the `index` of each token."""
        return np.asarray(np.searchsorted(self._token_array, tokens) % len(self.tokens))

    @cached_property
    def _token_array(self) -> np.ndarray:
        return np.array(self.tokens, np.int64 if self.tokens[-1] < 2**63 else object)

    def owners_of(self, token: int) -> Owners:
        return self.owners[self.index(token)]

    def stretches(self, tokens: TokenRange) -> Iterator[tuple[TokenRange, Owners]]:
        """Cut a range into the longest parts that some node holds whole, and yield each with the nodes that do."""
        low, at = tokens.low, bisect_left(self.tokens, tokens.low + 1)
        shared = self.owners[at % len(self.tokens)]
        while at < len(self.tokens) and self.tokens[at] < tokens.high:
            following = self.owners[(at + 1) % len(self.tokens)]
            if shared & following:
                shared &= following
            else:
                yield TokenRange(low, self.tokens[at]), shared
                low, shared = self.tokens[at], following
            at += 1
        yield TokenRange(low, tokens.high), shared


def _replicas(ring: Sequence[Node], start: int, wanted: int, repeats: int) -> list[Node]:
    """Take the next nodes around the ring, of which at most `repeats` may be in a rack that already has a replica."""
    found: dict[str, Node] = {}
    racks: set[str] = set()
    for step in range(len(ring)):
        if len(found) == wanted:
            break
        node = ring[(start + step) % len(ring)]
        if node.host_id not in found and (node.rack not in racks or repeats > 0):
            repeats -= node.rack in racks
            racks.add(node.rack)
            found[node.host_id] = node
    return list(found.values())
