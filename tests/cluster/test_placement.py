"""Tokens and replicas, against cassandra-driver's own."""

from random import Random

import pytest
from cassandra.metadata import MD5Token, Murmur3Token, NetworkTopologyStrategy, SimpleStrategy
from cassandra.policies import SimpleConvictionPolicy
from cassandra.pool import Host

from migrate.cluster.nodes import Node
from migrate.cluster.placement import Placement
from migrate.cluster.ring import Ring, TokenRange
from migrate.cluster.tokens import tokens_of
from migrate.cql.cells import Cells


@pytest.mark.parametrize(
    ("partitioner", "driver"), [("Murmur3Partitioner", Murmur3Token), ("RandomPartitioner", MD5Token)]
)
def test_tokens(partitioner, driver):
    random, ring = Random(0), Ring.of(partitioner)
    keys = [(random.randbytes(size),) for size in range(1, 70)]
    assert tokens_of(Cells.of_rows(keys, 1), ring).tolist() == [driver.hash_fn(key) for (key,) in keys]
    pairs = [(random.randbytes(size), random.randbytes(size * 9)) for size in range(40)]
    joined = (b"".join(len(part).to_bytes(2) + part + b"\0" for part in pair) for pair in pairs)
    assert tokens_of(Cells.of_rows(pairs, 2), ring).tolist() == list(map(driver.hash_fn, joined))


@pytest.mark.parametrize("seed", range(30))
def test_replicas_and_the_stretches_that_one_node_holds(seed):
    random, nodes, hosts = Random(seed), [], {}
    tokens = iter(random.sample(range(200), 40))
    for n in range(random.randint(3, 9)):
        place, own = ("east" if n % 3 < 2 else "west", random.choice("abc")), [next(tokens) for _ in range(4)]
        nodes.append(Node((f"n{n}", 1), f"n{n}", place[0], "", place[1], tuple(map(str, own))))
        hosts |= dict.fromkeys(own, Host(f"n{n}", SimpleConvictionPolicy, *place))
    factors = {"east": str(random.randint(1, 3)), "west": "2"} if seed % 3 else {"replication_factor": "2"}
    strategy = NetworkTopologyStrategy if seed % 3 else SimpleStrategy
    replicas = strategy(factors).make_token_replica_map(hosts, sorted(hosts))

    def expected(token):
        end = min((each for each in hosts if each >= token), default=min(hosts))
        return {host.address for host in replicas[end] if host.datacenter == "east"}

    placement = Placement.of(nodes, {"class": f"org.apache.cassandra.locator.{strategy.__name__}", **factors}, "east")
    assert [placement.owners_of(token) for token in range(-1, 202)] == list(map(expected, range(-1, 202)))
    whole = TokenRange(random.randint(-5, 90), random.randint(100, 205))
    held = [(t, owners) for part, owners in placement.stretches(whole) for t in range(part.low + 1, part.high + 1)]
    assert [token for token, _ in held] == list(range(whole.low + 1, whole.high + 1))
    assert all(owners <= expected(token) and (owners or not expected(token)) for token, owners in held)
