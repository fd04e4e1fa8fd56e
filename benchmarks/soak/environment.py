"""What the scenarios share: a seeded, durable source, and a rehearsal target with faults in front of another node."""

import json
import sys
import time
import uuid
from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Session
from cassandra.policies import ConstantReconnectionPolicy

from benchmarks.bench import note
from benchmarks.soak.commands import Commands, Running, running
from benchmarks.soak.compare import Comparison, comparer
from benchmarks.soak.staleness import deletions, earlier_versions, replication, set_replicas
from benchmarks.soak.tables import EXPIRIES, TABLES, TYPES, Table
from benchmarks.soak.writes import Writer
from benchmarks.traffic.nodes import with_nodetool
from migrate.config.endpoint import Endpoint
from migrate.rehearsal.local import LocalNode, NodeSpec, local_cluster, local_nodes
from tests.support.nodes import driver_session

SETTLE_SECONDS = 2

_TABLE_UNITS = 200_000
_QUIET_BATCHES = {"batch_size_warn_threshold": "50KiB", "unlogged_batch_across_partitions_warn_threshold": 1000}
# Without hints a replica stays stale. Without the dynamic snitch, a node answers a read at ONE from its own replica.
_STAYING_STALE = {"hinted_handoff_enabled": False, "dynamic_snitch": False}


@dataclass(frozen=True)
class Backend:
    host: str
    port: int


@dataclass(frozen=True)
class SoakEnvironment:
    options: Namespace
    keyspace: str
    source: LocalNode  # of three, the one that the playbook names and that is crashed
    backend: Backend
    source_session: Session
    backend_session: Session
    rehearsal: Running
    scratch: Path
    nodes: Sequence[LocalNode]
    nodetool: Callable[..., None]  # for `source`, in the scenarios of `follow`

    @property
    def target(self) -> dict[str, Any]:
        """The rehearsal's URL as `target`, and the variables that log in as `env`."""
        return self.rehearsal.printed()[0]

    @contextmanager
    def migration(self, mode: str, name: str = "", **more: object) -> Iterator[tuple[Commands, str]]:
        """A playbook whose tables have been created, and its keyspace on the target, which is dropped afterwards."""
        keyspace = f"{self.keyspace}_{name or mode}"
        playbook = self.scratch / f"{mode}.yaml"
        keys = {
            "source": self.source.url,
            "target": self.target["target"],
            "keyspace": self.keyspace,
            "target_keyspace": keyspace,
            "mode": mode,
            "settle_seconds": SETTLE_SECONDS,
            "workers": 2,
        }
        playbook.write_text(json.dumps(keys | more))
        with ExitStack() as stack:
            stack.callback(self.backend_session.execute, f"DROP KEYSPACE IF EXISTS {keyspace}")
            commands = Commands(playbook, self.scratch / mode, self.target["env"], stack)
            commands.run("create")
            yield commands, keyspace

    def compare(self, keyspace: str, tables: Sequence[Table] = TABLES) -> Comparison:
        found = Comparison()
        nodes = [(node.host, node.port) for node in (self.source, self.backend)]
        with comparer(nodes, [self.keyspace, keyspace]) as sides:
            for table in tables:
                sides.compare(table.name, table.size(self.options.rows), EXPIRIES, found)
        return found


@contextmanager
def seeded_environment(options: Namespace) -> Iterator[SoakEnvironment]:
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(TemporaryDirectory(prefix="keyspaces-soak-")))
        spec = NodeSpec(heap="3g", busy=True) if options.rows > 200_000 else NodeSpec()
        durable = replace(spec, durable=True, yaml=_QUIET_BATCHES)
        backends = [] if options.backend else [spec]
        note("Starting Cassandra")
        jmx_flags, nodetool = with_nodetool(spec)
        if options.nodes == 1:
            first, *started = stack.enter_context(local_nodes(durable, *backends))
            nodes = [first]
        else:
            member = replace(durable, yaml=_QUIET_BATCHES | ({} if options.follows else _STAYING_STALE))
            flags_of_first = jmx_flags if options.follows else ()
            nodes = stack.enter_context(local_cluster(member, options.nodes, ["datacenter1"], flags_of_first))
            started = stack.enter_context(local_nodes(*backends))
        source = nodes[0]
        url = options.backend or started[0].url
        backend = Backend(*Endpoint.parse(url).hosts[0])

        flags = [
            "--backend",
            url,
            "--peers",
            3,
            "--ddl-seconds",
            0.1,
            "--faults",
            options.faults,
            "--seed",
            options.seed,
        ]
        units = ["--table-write-units", _TABLE_UNITS, "--table-read-units", _TABLE_UNITS]
        rehearsal = stack.enter_context(running(["rehearse", *flags, *units], scratch, {}))

        returning = ConstantReconnectionPolicy(0.5, None)
        sessions = [
            stack.enter_context(driver_session(node, reconnection_policy=returning)) for node in (source, backend)
        ]
        sessions[0].get_execution_profile(EXEC_PROFILE_DEFAULT).consistency_level = ConsistencyLevel.LOCAL_QUORUM
        keyspace = f"soak_{uuid.uuid4().hex[:8]}"
        note(f"Seeding {options.rows:,} rows")
        _seed(sessions[0], keyspace, options)
        while not rehearsal.printed():
            if rehearsal.ended():
                rehearsal.finish()
                sys.exit("The rehearsal target stopped before it was ready.")
            time.sleep(0.1)
        yield SoakEnvironment(
            options, keyspace, source, backend, *sessions, rehearsal, scratch, nodes, partial(nodetool, source)
        )


def _seed(session: Session, keyspace: str, options: Namespace) -> None:
    """Of three replicas, one misses the seed. It lacks most rows, and holds earlier versions and deleted rows."""
    rows, stale = options.rows, options.nodes > 1 and not options.follows
    session.execute(f"CREATE KEYSPACE {keyspace} WITH {replication(options.nodes)}")
    for definition in TYPES:
        session.execute(f"CREATE TYPE {keyspace}.{definition}")
    for table in TABLES:
        session.execute(f"CREATE TABLE {keyspace}.{table.name} {table.definition}")
    writer = Writer(session, keyspace)
    if stale:
        writer.in_batches(earlier_versions(rows, Random(options.seed)), counters=False)
        set_replicas(session, keyspace, 2)
        writer.in_batches(deletions(rows), counters=False)
    for table in TABLES:
        writer.in_batches((write for n in range(table.size(rows)) for write in table.row(n)), table.has_counters)
    if stale:
        set_replicas(session, keyspace, 3)
