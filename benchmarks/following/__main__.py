"""Measure the write freeze and the lag under a live application, or the follower's rows for each CPU-second."""

import json
import logging
import multiprocessing
import sys
import time
import uuid
from argparse import ArgumentParser
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil

from benchmarks.bench import hardware, note
from benchmarks.following.load import INSERT, ROWS_PER_PARTITION, SCHEMA, Load
from benchmarks.soak.commands import Commands, Running
from benchmarks.soak.compare import Comparison, comparer
from migrate.rehearsal.local import LocalNode, NodeSpec, local_cluster, local_node
from migrate.rehearsal.local.bulk import write_rows
from migrate.steps.status import status
from tests.support.commit_logs import follow_section
from tests.support.nodes import driver_session

_HOOKS = {
    "freeze": "touch frozen; while [ -e writing ]; do sleep 0.005; done",
    "switch": "touch switched",
    "unfreeze": "rm frozen",
}
_WARM_SECONDS = 20


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.following", description=__doc__)
    parser.add_argument("what", choices=("freeze", "cost"))
    parser.add_argument("--rows", type=int, nargs="+", help="default: 100000 5000000 for freeze, and 200000 for cost")
    parser.add_argument("--writes", type=int, default=2000, help="a second; default: %(default)s")
    parser.add_argument("--seconds", type=int, default=40, help="for which the lag is measured; default: %(default)s")
    parser.add_argument("--rehearsals", type=int, default=3, help="dry runs before the go; default: %(default)s")
    options = parser.parse_args()
    logging.getLogger("cassandra").setLevel(logging.CRITICAL)
    quiet = {"batch_size_warn_threshold": "50KiB", "unlogged_batch_across_partitions_warn_threshold": 1000}
    spec = NodeSpec(heap="3g", busy=True, yaml=quiet)
    with local_cluster(spec, 1 if options.what == "freeze" else 3) as nodes, local_node(spec) as target:
        for rows in options.rows or ([100_000, 5_000_000] if options.what == "freeze" else [200_000]):
            with _migration(nodes, target) as (commands, keyspace):
                if options.what == "freeze":
                    figures = _freeze(commands, nodes[0], target, keyspace, rows, options)
                else:
                    figures = _cost(commands, nodes[0], keyspace, rows)
                figures["differences"] = _differences(nodes[0], target, keyspace, rows)
            print(json.dumps({"rows": rows, **figures, "hardware": hardware()}), flush=True)


@contextmanager
def _migration(nodes: Sequence[LocalNode], target: LocalNode) -> Iterator[tuple[Commands, str]]:
    keyspace = f"follow_{uuid.uuid4().hex[:8]}"
    with TemporaryDirectory() as name, ExitStack() as stack, driver_session(nodes[0]) as session:
        replication = {"class": "SimpleStrategy", "replication_factor": len(nodes)}
        for cql in (f"CREATE KEYSPACE {keyspace} WITH replication = {replication}", *SCHEMA):
            session.execute(cql.replace("{ks}", keyspace))
        keys = {"source": nodes[0].url, "target": target.url, "keyspace": keyspace, "hooks": _HOOKS}
        (playbook := Path(name, "playbook.yaml")).write_text(
            json.dumps(keys | {"follow": follow_section(name, *nodes)})
        )
        commands = Commands(playbook, Path(name, "migration"), {}, stack)
        commands.run("create")
        yield commands, keyspace


def _seed(node: LocalNode, keyspace: str, rows: int) -> None:
    note(f"Writing {rows:,} rows")
    random, keys = Random(0), (divmod(n, ROWS_PER_PARTITION) for n in range(rows))
    values = ((id.to_bytes(8), at.to_bytes(4), random.randbytes(150)) for id, at in keys)
    write_rows((node.host, node.port), INSERT.format(ks=keyspace), values)


def _freeze(
    commands: Commands, source: LocalNode, target: LocalNode, keyspace: str, rows: int, options: Any
) -> dict[str, Any]:
    """The application runs from before the copy until the switch."""
    _seed(source, keyspace, rows)
    folder, (ours, theirs) = commands.playbook.parent, multiprocessing.Pipe()
    load = Load((source.host, source.port), (target.host, target.port), keyspace, rows, options.writes, folder)
    multiprocessing.get_context("spawn").Process(target=load.run, args=(theirs,), daemon=True).start()
    began, running = time.monotonic(), commands.start("follow")
    _wait_until_ready(running)
    figures: dict[str, Any] = {"seconds_until_ready": round(time.monotonic() - began)}
    time.sleep(_WARM_SECONDS)
    (folder / "probing").touch()
    process, before = psutil.Process(running.process.pid), _cpu_seconds(running)
    time.sleep(options.seconds)
    (folder / "probing").unlink()
    figures["follower_cores"] = round((_cpu_seconds(running) - before) / options.seconds, 2)
    figures["follower_megabytes"] = process.memory_info().rss // 10**6
    figures["predicted_by_status"] = status(commands.directory).keyspaces[0].follow.predicted_freeze_seconds
    attempts = [
        commands.run("cutover", "--within", 30, *["--dry-run"][:left]) for left in range(options.rehearsals, -1, -1)
    ]
    last_write, rate, lags = ours.recv()
    running.finish()
    return figures | {
        "writes_per_second": round(rate),
        "last_write_to_switch_seconds": round((folder / "switched").stat().st_mtime - last_write, 2),
        "freeze_seconds": [each["freeze_seconds"] for each in attempts],
        "predicted_seconds": [each["predicted_freeze_seconds"] for each in attempts],
        "timeline": attempts[-1]["timeline"],
        "lag_seconds": {f"p{share}": round(float(np.percentile(lags, share)), 2) for share in (50, 99, 100)},
        "lags_measured": len(lags),
    }


def _cost(commands: Commands, source: LocalNode, keyspace: str, rows: int) -> dict[str, Any]:
    """The follower is suspended while the rows are written, and then catches up. Its reading back is included."""
    running = commands.start("follow")
    _wait_until_ready(running)
    process = psutil.Process(running.process.pid)
    process.suspend()
    _seed(source, keyspace, rows)
    before, began = _cpu_seconds(running), time.time()
    process.resume()
    while True:
        time.sleep(0.5)
        following = status(commands.directory).keyspaces[0].follow
        if following.ready and not following.pending_keys and following.at - following.lag_seconds > began:
            break
    cpu_seconds = _cpu_seconds(running) - before
    figures = {"rows_per_cpu_second": round(rows / cpu_seconds), "seconds": round(time.time() - began, 1)}
    figures["follower_megabytes"] = process.memory_info().rss // 10**6
    running.process.terminate()
    running.finish(expected=130)
    commands.run("follow", "--remove-readers")
    return figures


def _wait_until_ready(running: Running) -> None:
    while "Ready to cut over" not in running.messages():
        if running.ended():
            sys.exit(running.messages())
        time.sleep(0.5)


def _cpu_seconds(running: Running) -> float:
    return sum(psutil.Process(running.process.pid).cpu_times()[:2])


def _differences(source: LocalNode, target: LocalNode, keyspace: str, rows: int) -> int:
    note("Comparing the two sides through the driver")
    found = Comparison()
    with comparer([(each.host, each.port) for each in (source, target)], [keyspace] * 2) as sides:
        for table, size in (("events", rows), ("totals", 100)):
            sides.compare(table, size, (), found)
    return found.differences


if __name__ == "__main__":
    main()
