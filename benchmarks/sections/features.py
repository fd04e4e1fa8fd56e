"""Takes one table through a whole migration, by the command line and by the Python API, and measures each step."""

import json
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from benchmarks.bench import COMMAND, Bench, scratch
from benchmarks.dataset import Dataset, pages, require_rows
from benchmarks.measure import Cost
from benchmarks.report import Report, Table
from benchmarks.shapes import ORDERS
from migrate.cluster.login import Login
from migrate.cluster.session import Session
from migrate.rehearsal.local import LocalNode, NodeSpec, local_node
from tests.support.commit_logs import follow_section

_TABLE = Table("The steps after a copy", ("Step", "Rows", "Interface", "Wall, s", "CPU, s", "Largest process, MB"))
_INTERFACES: dict[str, Callable[[str, Path, Path], list[object]]] = {
    "Command line": lambda step, playbook, folder: [COMMAND, *step.split(), playbook, "--dir", folder, "--json"],
    "Python API": lambda *given: [sys.executable, "-m", "benchmarks.scripts.through_api", *given],
}
_NOTED_ROWS = 100
_GOAL = 120_000  # changed rows for each CPU-second

Step = Callable[[str, str], Cost]  # runs a command, and reports it under a title


def features(bench: Bench, report: Report) -> None:
    """The source is a node of its own, because `follow` needs to know where its commit log is."""
    with local_node(NodeSpec(heap="3g", busy=True)) as node, ExitStack() as stack:
        own = Bench(stack, bench.plan, (), node.url, str(bench.target), time.monotonic() + bench.seconds_left())
        for rows in bench.plan.feature_rows:
            for interface in _INTERFACES:
                with report.attempt(f"{interface}, {rows:,} rows"):
                    _migrate(own, report, node, rows, interface)


def _migrate(bench: Bench, report: Report, node: LocalNode, rows: int, interface: str) -> None:
    with bench.dataset(ORDERS, rows) as data, bench.tables_on_target(data), scratch() as folder:
        bench.source_session.execute(f"ALTER KEYSPACE {data.keyspace} WITH durable_writes = true")
        keys = {"source": node.url, "target": str(bench.target), "keyspace": data.keyspace}
        playbook, state = folder / "playbook.yaml", folder / "migration"
        follow = follow_section(folder, node, abandon_hours=10 / 3600)  # a measurement waits for the readers to end
        playbook.write_text(json.dumps(keys | {"follow": follow}))

        def step(title: str, command: str) -> Cost:
            cost = bench.run(_INTERFACES[interface](command, playbook, state))
            figures = f"{cost.wall_seconds:.1f}", f"{cost.cpu_seconds:.1f}", f"{cost.peak_megabytes:.0f}"
            report.put(_TABLE, [title, rows, interface], *figures)
            return cost

        step("`follow --until-ready`, from an empty target", "follow --until-ready")
        data.require_exact(bench.target_session, data.keyspace)
        rate = _sync_changes(bench, data, step)
        if rows == max(bench.plan.feature_rows):
            report.target(f"Changed rows by key, per CPU-second: {interface}", _GOAL, round(rate), rate >= _GOAL)
        _add_a_column(bench, data, step)
        step("`cutover`", "cutover")
        _roll_back_and_undo(bench, data, step)


def _sync_changes(bench: Bench, data: Dataset, step: Step) -> float:
    """Return the changed rows for each CPU-second that a pass takes beyond one with the same scan and joins."""
    step("`sync --once`, with no change", "sync --once")
    data.change_one_in(1000, bench.source_site)
    quiet = step("`sync --once`, with one row in 1,000 changed", "sync --once")
    data.change_one_in(2, bench.source_site)
    busy = step("`sync --once`, with half the rows changed", "sync --once")
    data.require_exact(bench.target_session, data.keyspace)
    return data.rows * (1 / 2 - 2 / 1000) / (busy.cpu_seconds - quiet.cpu_seconds)


def _add_a_column(bench: Bench, data: Dataset, step: Step) -> None:
    table = f"{data.keyspace}.{data.tables[0]}"
    bench.source_session.execute(f"ALTER TABLE {table} ADD note text")
    for customer, id in bench.source_session.execute(f"SELECT customer, id FROM {table} LIMIT {_NOTED_ROWS}"):
        where = f"customer = blobAsBigint(0x{customer.hex()}) AND id = blobAsUuid(0x{id.hex()})"
        bench.source_session.execute(f"UPDATE {table} SET note = 'new' WHERE {where}")
    step(f"`sync --once`, with a new column in {_NOTED_ROWS} rows", "sync --once")
    notes = pages(bench.target_session, f"SELECT note FROM {table}")
    require_rows(sum(page.count((b"new",)) for page in notes), _NOTED_ROWS)


def _roll_back_and_undo(bench: Bench, data: Dataset, step: Step) -> None:
    at_cut_over = replace(data)
    with Session(Login(bench.target), "target") as target:
        data.change_one_in(2, target.cluster_info, first=1)
    step("`sync --reverse --once`, with half the rows changed", "sync --reverse --once")
    data.require_exact(bench.source_session, data.keyspace)
    step("`undo` of that", "undo --yes")
    at_cut_over.require_exact(bench.source_session, data.keyspace)
