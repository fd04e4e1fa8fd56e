"""The clients that are compared. Each one copies the bench's table into an empty one, using a folder of its own."""

from collections.abc import Callable
from pathlib import Path

from jgo.maven import MavenContext

from benchmarks.bench import TABLE, Bench
from benchmarks.measure import Cost, measure
from migrate.config.endpoint import Endpoint
from migrate.rehearsal.local.java import find_java

OURS = "keyspaces-migrate"
DSBULK_VERSION = "1.11.0"


def keyspaces_migrate(bench: Bench, folder: Path) -> Cost:
    return measure(bench.command("copy", folder))


def dsbulk(bench: Bench, folder: Path) -> Cost:
    """Through files, in batches by replica, with the throughput collector: the fastest of the settings tried."""
    java = find_java((17, 11, 8), "DSBulk").program
    jar = MavenContext().project("com.datastax.oss", "dsbulk-distribution").at_version(DSBULK_VERSION).artifact()

    def run(operation: str, node: Endpoint, *options: str) -> Cost:
        host, port = node.hosts[0]
        table = ["-h", host, "-port", port, "-k", bench.keyspace, "-t", TABLE]
        files = ["-url", folder / "csv", "-logDir", folder / "logs"]
        return measure([java, "-XX:+UseParallelGC", "-jar", jar.resolve(), operation, *table, *files, *options])

    batches = "--batch.mode", "REPLICA_SET", "--batch.maxBatchStatements", "30"
    return run("unload", bench.source).then(run("load", bench.target, *batches))


CLIENTS: dict[str, Callable[[Bench, Path], Cost]] = {OURS: keyspaces_migrate, "dsbulk": dsbulk}
