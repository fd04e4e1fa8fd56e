"""The clients that are compared. Each one copies a dataset into empty tables, using a folder of its own."""

import json
import os
import sys
from collections.abc import Callable
from functools import partial, reduce
from pathlib import Path

from jgo.maven import MavenContext

from benchmarks.bench import COMMAND, Bench
from benchmarks.dataset import Dataset, require_rows
from benchmarks.measure import Cost
from benchmarks.plans import ACSYLLA, COPY, CQLSH, DRIVER, DSBULK, VERIFY
from migrate.config.endpoint import Endpoint
from migrate.rehearsal.local.java import find_java

DSBULK_VERSION = "1.11.0"
WITH_TTLS = "--schema.preserveTtl", "true"
_CORES = len(os.sched_getaffinity(0))


def copy(bench: Bench, data: Dataset, folder: Path) -> Cost:
    return bench.run(bench.command("copy", data, folder))


def verify(bench: Bench, data: Dataset, folder: Path) -> Cost:
    """Verify the copy that has just been made. The command exits with 1 on any difference, which fails the run."""
    cost = bench.run(bench.command("verify", data, folder))
    require_rows(sum(table["target_rows"] for table in json.loads(cost.stdout)["tables"]), data.rows)
    return cost


def dsbulk(bench: Bench, data: Dataset, folder: Path) -> Cost:
    """Unload to files and load them again, with the fastest settings that we found: batches by replica, and
    ParallelGC."""
    ttls = WITH_TTLS if data.shape.lives else ()

    def run(operation: str, node: Endpoint, table: str, *options: object) -> Cost:
        return run_dsbulk(bench, operation, node, (data.keyspace, table), folder, *ttls, *options)

    batches = "--batch.mode", "REPLICA_SET", "--batch.maxBatchStatements", data.shape.batch_rows
    costs = (run("unload", bench.source, each).then(run("load", bench.target, each, *batches)) for each in data.tables)
    return reduce(Cost.then, costs)


def run_dsbulk(
    bench: Bench, operation: str, node: Endpoint, table: tuple[str, str], folder: Path, *options: object
) -> Cost:
    """Unload or load one table, which is given by keyspace and name. Its files are under its name in `folder`."""
    java = find_java((17, 11, 8), "DSBulk").program
    jar = MavenContext().project("com.datastax.oss", "dsbulk-distribution").at_version(DSBULK_VERSION).artifact()
    (host, port), (keyspace, name) = node.hosts[0], table
    place = ["-h", host, "-port", port, "-k", keyspace, "-t", name, "-url", folder / name, "-logDir", folder]
    return bench.run([java, "-XX:+UseParallelGC", "-jar", jar.resolve(), operation, *place, *options])


def cqlsh(bench: Bench, data: Dataset, folder: Path) -> Cost:
    """Run COPY TO and COPY FROM with a process per core, large pages and batches, no rate limit and exact doubles."""

    def run(direction: str, node: Endpoint, options: str) -> Cost:
        script = folder / "copy.cql"
        options += f" AND NUMPROCESSES = {_CORES}"
        copies = (f"COPY {data.keyspace}.{each} {direction} '{folder / each}' WITH {options}" for each in data.tables)
        errors = f" AND ERRFILE = '{folder / 'errors'}'" if direction == "FROM" else ""
        script.write_text("".join(f"{each}{errors};\n" for each in copies))
        return bench.run([COMMAND.with_name("cqlsh"), *node.hosts[0], "--file", script], {"HOME": str(folder)})

    unloading = run("TO", bench.source, "PAGESIZE = 5000 AND DOUBLEPRECISION = 17")
    return unloading.then(run("FROM", bench.target, f"MAXBATCHSIZE = {data.shape.batch_rows} AND INGESTRATE = 1000000"))


def _script(module: str, bench: Bench, data: Dataset, folder: Path) -> Cost:
    shape = data.shape
    job = {
        "source": bench.source.hosts[0],
        "target": bench.target.hosts[0],
        "tables": [f"{data.keyspace}.{table}" for table in data.tables],
        "keys": shape.key_names,
        "values": shape.value_names,
        "with_ttls": bool(shape.lives),
        "batch_rows": shape.batch_rows,
    }
    return bench.run([sys.executable, "-m", f"benchmarks.scripts.{module}", json.dumps(job)])


CLIENTS: dict[str, Callable[[Bench, Dataset, Path], Cost]] = {
    COPY: copy,
    VERIFY: verify,
    DSBULK: dsbulk,
    CQLSH: cqlsh,
    ACSYLLA: partial(_script, "with_acsylla"),
    DRIVER: partial(_script, "with_driver"),
}
