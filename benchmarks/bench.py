"""What all benchmarks share: two Cassandra nodes, seeded keyspaces, the rehearsal target and the time limit."""

import os
import platform
import re
import sys
import sysconfig
import tempfile
import time
import uuid
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from cassandra import ConsistencyLevel
from cassandra.cluster import EXEC_PROFILE_DEFAULT, Cluster, ExecutionProfile, Session
from cassandra.policies import RoundRobinPolicy
from cassandra.query import tuple_factory

from benchmarks.dataset import Dataset
from benchmarks.measure import Cost, NoFigureError, measure
from benchmarks.plans import Plan
from benchmarks.raw import RawCells
from benchmarks.shapes import NARROW, Shape
from migrate.cluster import session as control
from migrate.cluster.login import Login
from migrate.config.endpoint import Endpoint
from migrate.rehearsal.options import Options
from migrate.rehearsal.target import RehearsalTarget, running_target

COMMAND = Path(sysconfig.get_path("scripts"), "keyspaces-migrate")


class Bench:
    def __init__(
        self,
        stack: ExitStack,
        plan: Plan,
        clients: Collection[str],
        source: str,
        target: str,
        deadline: float,
        source_replicas: int = 1,
    ) -> None:
        self.plan = plan
        self.clients = clients
        self.source, self.target = Endpoint.parse(source), Endpoint.parse(target)
        self.source_session = _connect(stack, self.source)
        self.target_session = _connect(stack, self.target)
        self.source_site = stack.enter_context(control.Session(Login(self.source), "source")).cluster_info
        self._stack = stack
        self._deadline = deadline
        self._source_replicas = source_replicas
        self._main: Dataset | None = None

    def seconds_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise NoFigureError("out of time")
        return left

    def run(self, command: Sequence[object], env: Mapping[str, str] = {}) -> Cost:
        """Run and measure a command. The user's AWS variables are removed from its environment."""
        ours = environment_without_aws()
        ours.pop("PYTHONDONTWRITEBYTECODE", None)  # or each run would compile whatever was installed without bytecode
        return measure(command, {**ours, **env}, min(self.seconds_left(), self.plan.longest_run_seconds))

    def command(self, step: str, data: Dataset, folder: Path, target: object = None) -> list[object]:
        ends = ["--source", self.source, "--target", target or self.target]
        return [COMMAND, step, *ends, "--keyspace", data.keyspace, "--dir", folder, "--json"]

    @contextmanager
    def dataset(self, shape: Shape, rows: int, *, own: bool = False) -> Iterator[Dataset]:
        """Seed rows on the source.

        The plan's main table is seeded once and shared, unless `own` asks for a private one.
        """
        if own or (shape, rows) != (NARROW, self.plan.rows):
            with self._seeded(shape, rows) as data:
                yield data
        else:
            self._main = self._main or self._stack.enter_context(self._seeded(shape, rows))
            yield self._main

    @contextmanager
    def tables_on_target(self, data: Dataset) -> Iterator[None]:
        """Give the target empty tables for `data`, under the same names."""
        try:
            data.create(self.target_session, durable=True)
            yield
        finally:
            self.target_session.execute(f"DROP KEYSPACE IF EXISTS {data.keyspace}")

    @contextmanager
    def target_keyspace(self) -> Iterator[str]:
        """An unused name, which is dropped from the target afterwards."""
        with _keyspace(self.target_session) as name:
            yield name

    @contextmanager
    def rehearsal(self, data: Dataset, **options: object) -> Iterator["Rehearsal"]:
        """Start the rehearsal target in this process, in front of the target node, and create the tables of `data` in
        it.
        """
        with (
            self.target_keyspace() as keyspace,
            running_target(Login(self.target), Options(ddl_seconds=0, **options)) as target,
            scratch() as folder,
        ):
            rehearsal = Rehearsal(self, data, target, keyspace, folder)
            rehearsal.run("create")
            yield rehearsal

    @contextmanager
    def _seeded(self, shape: Shape, rows: int) -> Iterator[Dataset]:
        self.seconds_left()
        note(f"Seeding {rows:,} rows: {shape.title}")
        with _keyspace(self.source_session) as name:
            data = Dataset(shape, rows, name)
            data.create(self.source_session, durable=False, replicas=self._source_replicas)
            data.seed(self.source_site)
            yield data


@dataclass(frozen=True)
class Rehearsal:
    bench: Bench
    data: Dataset
    target: RehearsalTarget
    keyspace: str
    folder: Path

    def run(self, step: str, *flags: object) -> Cost:
        command = self.bench.command(step, self.data, self.folder, self.target.url)
        return self.bench.run([*command, "--target-keyspace", self.keyspace, *flags], self.target.env)

    def require_exact(self) -> None:
        self.data.require_exact(self.bench.target_session, self.keyspace)


@contextmanager
def scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="keyspaces-benchmark-") as name:
        yield Path(name)


@contextmanager
def _keyspace(session: Session) -> Iterator[str]:
    name = f"bench_{uuid.uuid4().hex[:8]}"
    try:
        yield name
    finally:
        session.execute(f"DROP KEYSPACE IF EXISTS {name}")


def _connect(stack: ExitStack, endpoint: Endpoint) -> Session:
    host, port = endpoint.hosts[0]
    profile = ExecutionProfile(
        RoundRobinPolicy(),
        consistency_level=ConsistencyLevel.LOCAL_QUORUM,
        request_timeout=120,
        row_factory=tuple_factory,
    )
    profiles = {EXEC_PROFILE_DEFAULT: profile}
    cluster = Cluster([host], port, protocol_version=4, execution_profiles=profiles, schema_metadata_enabled=False)
    session = stack.enter_context(cluster).connect()
    session.client_protocol_handler = RawCells
    return session


def environment_without_aws() -> dict[str, str]:
    """Return this process's environment without the user's AWS variables, and with EC2's metadata turned off."""
    ours = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    return ours | {"AWS_EC2_METADATA_DISABLED": "true"}


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}, {memory:.0f} GiB, "
        f"Python {platform.python_version()}"
    )


def note(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
