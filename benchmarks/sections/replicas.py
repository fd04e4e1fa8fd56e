"""The CPU time that a source of three nodes, at replication factor 3, spends on each row that a client reads."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from statistics import median

import psutil

from benchmarks.bench import Bench, note, scratch
from benchmarks.clients import WITH_TTLS, run_dsbulk
from benchmarks.dataset import Dataset, require_rows
from benchmarks.plans import COPY, DSBULK
from benchmarks.report import Report, Table, spread
from benchmarks.sections.peers import run_client
from benchmarks.shapes import NARROW
from migrate.rehearsal.local import LocalNode, NodeSpec, local_cluster

_TABLE = Table("The source's CPU, on three nodes at RF 3", ("Client", "Rows", "Runs", "Source CPU for a row, µs"))
_NODES = 3
_IDLE_LOOKS = 3  # of one second each
# By default DSBulk asks one replica and reads no TTLs. `copy` asks two, and reads the TTL of every cell.
_UNLOADS = {
    "DSBulk unload, at its default of LOCAL_ONE": (),
    "DSBulk unload, at LOCAL_QUORUM with TTLs": ("-cl", "LOCAL_QUORUM", *WITH_TTLS),
}


def replicas(bench: Bench, report: Report) -> None:
    """Each client has an untimed turn first. What the nodes use while they are idle is taken off."""
    rows, microseconds = bench.plan.replicated_rows, defaultdict(list)
    bench.seconds_left()
    note("Starting three nodes")
    with local_cluster(NodeSpec(heap="2g", busy=True), _NODES) as nodes, ExitStack() as stack:
        deadline, used = time.monotonic() + bench.seconds_left(), _cpu_clock(nodes)
        own = Bench(stack, bench.plan, bench.clients, nodes[0].url, str(bench.target), deadline, _NODES)
        data = stack.enter_context(own.dataset(NARROW, rows))
        stack.enter_context(own.tables_on_target(data))
        clients = {COPY: partial(run_client, own, data, COPY)}
        if DSBULK in bench.clients:
            clients |= {name: partial(_unload, own, data, options) for name, options in _UNLOADS.items()}
        for run in clients.values():
            run()
        idle_cores = min(_usage(used, partial(time.sleep, 1))[0] for _ in range(_IDLE_LOOKS))
        for _ in range(bench.plan.repeat):
            for name, run in clients.items():
                cpu_seconds, seconds = _usage(used, run)
                microseconds[name].append((cpu_seconds - idle_cores * seconds) / rows * 1e6)
                report.put(_TABLE, [name], rows, len(microseconds[name]), spread(microseconds[name]))
    ours = median(microseconds.pop(COPY))
    for name, theirs in microseconds.items():
        ratio = ours / median(theirs)
        report.target(f"Source CPU for a row, to {name}", "less", f"{ratio:.2f}x", ratio < 1)


def _unload(bench: Bench, data: Dataset, options: Sequence[str]) -> None:
    (table,) = data.tables
    with scratch() as folder:
        run_dsbulk(bench, "unload", bench.source, (data.keyspace, table), folder, "-header", "false", *options)
        require_rows(sum(path.read_bytes().count(b"\n") for path in (folder / table).iterdir()), data.rows)


def _cpu_clock(nodes: Sequence[LocalNode]) -> Callable[[], float]:
    """Return a function that gives the CPU-seconds that the nodes have used so far."""
    folders = {str(node.folder.resolve()) for node in nodes}
    processes = [each for each in psutil.Process().children(recursive=True) if each.cwd() in folders]
    assert len(processes) == len(nodes)
    return lambda: sum(sum(each.cpu_times()[:2]) for each in processes)


def _usage(used: Callable[[], float], run: Callable[[], object]) -> tuple[float, float]:
    """Return the nodes' CPU-seconds during a run, and its length."""
    before, began = used(), time.monotonic()
    run()
    return used() - before, time.monotonic() - began
