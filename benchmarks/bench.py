"""What the benchmarks share: two nodes, a seeded table, and a count that owes nothing to the client being measured."""

import os
import platform
import re
import sys
import sysconfig
import tempfile
import uuid
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from random import Random

from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, Session
from cassandra.policies import RoundRobinPolicy
from cassandra.query import tuple_factory

from benchmarks.shapes import SHAPES, Shape
from migrate.config.endpoint import Endpoint
from migrate.rehearsal.local import NodeSpec, local_nodes
from migrate.rehearsal.local.bulk import write_rows

COMMAND = Path(sysconfig.get_path("scripts"), "keyspaces-migrate")
TABLE = "sample"


@dataclass(frozen=True)
class Bench:
    source: Endpoint
    target: Endpoint
    keyspace: str
    rows: int
    scratch: Path
    target_session: Session

    def command(self, step: str, directory: Path, target: str | None = None) -> list[object]:
        ends = ["--source", self.source, "--target", target or self.target]
        return [COMMAND, step, *ends, "--keyspace", self.keyspace, "--dir", directory, "--json"]

    def empty_target(self) -> None:
        self.target_session.execute(f"TRUNCATE {self.keyspace}.{TABLE}")

    def check_count(self, client: str) -> None:
        # Page by page, since count(*) has to finish within one request's timeout.
        count = sum(1 for _ in self.target_session.execute(f"SELECT (int) 1 FROM {self.keyspace}.{TABLE}"))
        if count != self.rows:
            sys.exit(f"{client} left {count:,} rows on the target, of {self.rows:,}.")


def common_arguments(description: str | None, rows: int) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--rows", type=int, default=rows, help="default: %(default)s")
    parser.add_argument("--shape", choices=SHAPES, default="plain")
    parser.add_argument(
        "--nodes", nargs=2, metavar=("SOURCE", "TARGET"), help="URLs of running nodes with no login; default: start two"
    )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    return parser


@contextmanager
def seeded_bench(arguments: Namespace) -> Iterator[Bench]:
    with ExitStack() as stack:
        spec = NodeSpec(heap="3g", busy=True)
        urls = arguments.nodes or [node.url for node in stack.enter_context(local_nodes(spec, spec))]
        source, target = map(Endpoint.parse, urls)
        keyspace = f"bench_{uuid.uuid4().hex[:8]}"
        source_session, target_session = (stack.enter_context(_session(end, keyspace)) for end in (source, target))
        note(f"Seeding {arguments.rows:,} rows")
        _seed(source_session, source, keyspace, SHAPES[arguments.shape], arguments.rows)
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="keyspaces-benchmark-")))
        yield Bench(source, target, keyspace, arguments.rows, scratch, target_session)


@contextmanager
def _session(endpoint: Endpoint, keyspace_to_drop: str) -> Iterator[Session]:
    host, port = endpoint.hosts[0]
    profile = ExecutionProfile(
        RoundRobinPolicy(),
        consistency_level=ConsistencyLevel.LOCAL_QUORUM,
        request_timeout=120,
        row_factory=tuple_factory,
    )
    profiles = {EXEC_PROFILE_DEFAULT: profile}
    with Cluster([host], port, protocol_version=4, execution_profiles=profiles, schema_metadata_enabled=False) as nodes:
        session = nodes.connect()
        try:
            yield session
        finally:
            session.execute(f"DROP KEYSPACE IF EXISTS {keyspace_to_drop}")


def _seed(session: Session, endpoint: Endpoint, keyspace: str, shape: Shape, rows: int) -> None:
    replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
    session.execute(f"CREATE KEYSPACE {keyspace} WITH replication = {replication}")
    columns = ", ".join(f"{name} {type}" for name, type in shape.columns.items())
    session.execute(f"CREATE TABLE {keyspace}.{TABLE} ({columns}, PRIMARY KEY ({shape.primary_key}))")
    insert = (
        f"INSERT INTO {keyspace}.{TABLE} ({', '.join(shape.columns)}) VALUES ({', '.join('?' * len(shape.columns))})"
    )
    rng = Random(0)
    write_rows(endpoint.hosts[0], insert, (shape.row(rng) for _ in range(rows)))


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, "
        f"Python {platform.python_version()}"
    )


def note(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
