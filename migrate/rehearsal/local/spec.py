"""Describes a local node, and turns that description into a cassandra.yaml and JVM flags."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

LOOPBACK = "127.0.0.1"
MURMUR3 = "org.apache.cassandra.dht.Murmur3Partitioner"
RANDOM = "org.apache.cassandra.dht.RandomPartitioner"


@dataclass(frozen=True)
class Release:
    """A Cassandra release that can be run locally."""

    number: str
    javas: tuple[int, ...]  # best first
    extra_jars: tuple[str, ...]  # needed at run time, though cassandra-all does not bring them
    settings: Mapping[str, Any]  # settings of cassandra.yaml whose names differ between releases

    @property
    def coordinates(self) -> tuple[str, ...]:
        return (f"org.apache.cassandra:cassandra-all:{self.number}", *self.extra_jars)


_SINCE_4_1 = {"materialized_views_enabled": True, "sasi_indexes_enabled": True, "user_defined_functions_enabled": True}

RELEASES = {
    "5.0": Release("5.0.9", (17, 11), (), {**_SINCE_4_1, "dynamic_data_masking_enabled": True}),
    "4.1": Release("4.1.10", (11,), (), _SINCE_4_1),
    "3.11": Release(
        "3.11.19",
        (8,),
        ("org.apache.cassandra:cassandra-thrift:3.11.19", "com.datastax.cassandra:cassandra-driver-core:3.0.1"),
        {
            "enable_materialized_views": True,
            "enable_sasi_indexes": True,
            "enable_user_defined_functions": True,
            "start_rpc": False,
        },
    ),
}


@dataclass(frozen=True)
class NodeSpec:
    """The version and the features that a local node should have."""

    version: str = "5.0"
    partitioner: str = MURMUR3
    heap: str = "1g"
    busy: bool = False  # turns on the JVM's optimizing compiler, which slows the start but pays off under load
    password: bool = False  # require a login; Cassandra's own superuser is cassandra, password cassandra
    tls: bool = False
    client_certificates: bool = False  # implies `tls`
    durable: bool = False  # slower writes and DDL, but whatever was acknowledged survives `restart`
    data_center: str | None = None  # for an installed Java; without a name, Cassandra calls it datacenter1
    yaml: Mapping[str, Any] = field(default_factory=dict)  # overrides for cassandra.yaml
    java_flags: tuple[str, ...] = ()  # for an installed Java; a container does without them

    @property
    def release(self) -> Release:
        return RELEASES[self.version]

    @property
    def encrypted(self) -> bool:
        return self.tls or self.client_certificates


@dataclass(frozen=True)
class NodeAddress:
    """Where a node listens. The nodes of one cluster share both ports and differ in host."""

    host: str
    port: int
    storage_port: int


def cassandra_yaml(spec: NodeSpec, address: NodeAddress) -> dict[str, Any]:
    settings: dict[str, Any] = {
        "cluster_name": f"local-{address.port}",
        "num_tokens": 16,
        "partitioner": spec.partitioner,
        "endpoint_snitch": "GossipingPropertyFileSnitch" if spec.data_center else "SimpleSnitch",
        "listen_address": address.host,
        "rpc_address": address.host,
        "start_native_transport": True,
        "native_transport_port": address.port,
        "storage_port": address.storage_port,
        "seed_provider": [
            {"class_name": "org.apache.cassandra.locator.SimpleSeedProvider", "parameters": [{"seeds": LOOPBACK}]}
        ],
        "auto_bootstrap": False,
        "auto_snapshot": False,
        # Nodes share a few cores with their clients, where a pause is no sign of trouble. Every release reads the
        # names that end in a unit.
        "read_request_timeout_in_ms": 20_000,
        "range_request_timeout_in_ms": 20_000,
        "write_request_timeout_in_ms": 20_000,
        "counter_write_request_timeout_in_ms": 20_000,
        **spec.release.settings,
    }
    if spec.durable:
        settings["commitlog_sync"] = "batch"
        if spec.version == "3.11":
            settings["commitlog_sync_batch_window_in_ms"] = 2
    else:
        settings |= {"commitlog_sync": "periodic", "commitlog_sync_period_in_ms": 10_000}
    if spec.password:
        settings |= {"authenticator": "PasswordAuthenticator", "authorizer": "CassandraAuthorizer"}
    return settings | dict(spec.yaml)


def system_properties(spec: NodeSpec) -> list[str]:
    """Returns JVM flags that skip the waits and the work that only a production cluster needs."""
    properties = [
        "skip_wait_for_gossip_to_settle=0",
        "superuser_setup_delay_ms=0",
        "ring_delay_ms=1000",
        "auth_bcrypt_gensalt_log2_rounds=4",  # the least allowed, which makes a password's hash 64 times cheaper
        "memtable_row_overhead_computation_step=1000",  # the usual 100,000 trial rows are a quarter of a start
        "approximate_time_precision_ms=50",  # the clock behind timeouts, whose ticks are most of an idle node's CPU
    ]
    if not spec.durable:
        properties += ["unsafesystem=true", "test.flush_local_schema_changes=false"]
    return [f"-Dcassandra.{setting}" for setting in properties]
