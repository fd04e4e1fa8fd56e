"""Measures `verify --repair` of a mostly missing table, and an idle `sync` of many tables, each beside their `copy`."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from benchmarks.bench import Bench, scratch
from benchmarks.dataset import Dataset
from benchmarks.measure import Cost, NoFigureError
from benchmarks.report import COST_HEADINGS, Report, Table, cost_figures, typical
from benchmarks.shapes import NARROW

_REPAIR = Table("Repair of a table that is 90% missing", ("Command", "Rows", *COST_HEADINGS))
_IDLE = Table("Tables of ten rows", ("Command", "Tables", *COST_HEADINGS))
_TINY = replace(NARROW, title="Tables of ten rows", table_rows=10)


def repair(bench: Bench, report: Report) -> None:
    with bench.dataset(NARROW, bench.plan.small_rows, own=True) as data:
        with bench.rehearsal(data, table_write_units=0, table_read_units=0) as rehearsal:
            rehearsal.run("copy", "--fraction", 0.1, "--write-units", 40_000)
            rehearsal.run("verify", "--repair", "--write-units", 40_000)
            rehearsal.require_exact()
            units = rehearsal.target.stats()["read_units"] / data.rows
        report.target("Repair of a mostly missing table: read units a row", "0.2", f"{units:.2f}", units <= 0.2)
    with bench.dataset(NARROW, bench.plan.rows) as data:
        copies, repairs = [], []
        for _ in range(bench.plan.repeat):
            with _migration(bench, data) as run:
                copies.append(run("copy"))
            with _migration(bench, data) as run:
                run("copy", "--fraction", 0.1)
                repairs.append(run("verify", "--repair"))
        for title, runs in (("`copy`", copies), ("`verify --repair`", repairs)):
            report.put(_REPAIR, [title, data.rows], *cost_figures(runs))
        speed = typical(copies).wall_seconds / typical(repairs).wall_seconds
        report.target("Repair of a mostly missing table: speed", "50% of `copy`'s", f"{speed:.0%}", speed >= 0.5)


def idle(bench: Bench, report: Report) -> None:
    with bench.dataset(_TINY, bench.plan.small_rows // 10) as data, _migration(bench, data) as run:
        copied, passes = run("copy"), [run("sync", "--once") for _ in range(bench.plan.repeat)]
        if any(table["write_units"] for each in passes for table in json.loads(each.stdout)["tables"]):
            raise NoFigureError("`sync` found a change")
        for title, runs in (("`copy`", [copied]), ("`sync --once`, with no change", passes)):
            report.put(_IDLE, [title, len(data.tables)], *cost_figures(runs))
        ratio = typical(passes).cpu_seconds / copied.cpu_seconds
        report.target("An idle `sync` of tiny tables", "the CPU of their `copy`", f"{ratio:.2f}x", ratio <= 1)


@contextmanager
def _migration(bench: Bench, data: Dataset) -> Iterator[Callable[..., Cost]]:
    """Yield a function that runs a command into new tables on the target, which must end as an exact copy."""
    with bench.target_keyspace() as keyspace, scratch() as folder:

        def run(step: str, *flags: object) -> Cost:
            return bench.run([*bench.command(step, data, folder), "--target-keyspace", keyspace, *flags])

        run("create")
        yield run
        data.require_exact(bench.target_session, keyspace)
