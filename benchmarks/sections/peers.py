"""Compares `copy` with other tools and scripts, each copying the same rows from one Cassandra node to another."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack
from itertools import groupby

from benchmarks.bench import Bench, note, scratch
from benchmarks.clients import CLIENTS
from benchmarks.dataset import EXACT, Dataset
from benchmarks.measure import Cost, NoFigureError
from benchmarks.plans import COPY, LIBRARIES, TOOLS, VERIFY, CopyCase
from benchmarks.report import COST_HEADINGS, Report, Table, cost_figures, typical

_TABLE = Table("Against the peers", ("Shape", "Rows", "Client", *COST_HEADINGS, "Rows per CPU-second", "Result"))

Results = dict[tuple[str, int], Cost]  # medians, by client and rows


def narrow(bench: Bench, report: Report) -> None:
    """Compare the clients on narrow rows. The same runs also check the goal for memory."""
    large, small = bench.plan.narrow
    results = _measure_and_compare(bench, report, large) | _measure_and_compare(bench, report, small)
    for client in (COPY, VERIFY):
        if {(client, large.rows), (client, small.rows)} <= results.keys():
            growth = results[client, large.rows].peak_megabytes / results[client, small.rows].peak_megabytes - 1
            measure = f"{client}: memory from {small.rows:,} to {large.rows:,} rows"
            report.target(measure, "within 20%", f"{growth:+.0%}", growth <= 0.2)


def shapes(bench: Bench, report: Report) -> None:
    for shape, group in groupby(bench.plan.shapes, lambda case: case.shape):
        cases = list(group)
        results = {key: cost for case in cases for key, cost in _measure_clients(bench, report, case).items()}
        _compare(report, shape.title, cases[0], results)


def sizes(bench: Bench, report: Report) -> None:
    for case in bench.plan.sizes:
        _measure_and_compare(bench, report, case)


def _measure_and_compare(bench: Bench, report: Report, case: CopyCase) -> Results:
    """A server is slower the first time that it takes so many rows, so each size has a warm-up."""
    results = _measure_clients(bench, report, case, warm_up=True)
    _compare(report, f"{case.shape.title} ({case.rows:,})", case, results)
    return results


def _measure_clients(bench: Bench, report: Report, case: CopyCase, *, warm_up: bool = False) -> Results:
    """Run the clients in turn, so that none always gets the warmer servers. A client that fails is not run again."""
    name = f"{case.shape.title}, {case.rows:,} rows"
    wanted = {client: runs for client, runs in case.runs.items() if runs and client in bench.clients}
    costs: dict[str, list[Cost]] = defaultdict(list)
    with report.attempt(name), ExitStack() as stack:
        if not wanted:
            return {}
        data = stack.enter_context(bench.dataset(case.shape, case.rows))
        stack.enter_context(bench.tables_on_target(data))
        if warm_up:
            note("Warming both servers with an untimed copy")
            with report.attempt("Warming up"):
                run_client(bench, data, COPY)
        for turn in range(max(wanted.values())):
            for client in (client for client, runs in wanted.items() if len(costs[client]) == turn < runs):
                with report.attempt(f"{name}, {client}"):
                    cost, verdict = run_client(bench, data, client)
                    costs[client].append(cost)
                    rate = int(round(case.rows / typical(costs[client]).cpu_seconds, -2))
                    key = case.shape.title, case.rows, client
                    report.put(_TABLE, key, *cost_figures(costs[client]), rate, verdict)
    return {(client, case.rows): typical(runs) for client, runs in costs.items() if runs}


def run_client(bench: Bench, data: Dataset, client: str) -> tuple[Cost, str]:
    """Return the cost of one run, and what reading the target back has shown."""
    bench.seconds_left()
    with scratch() as folder:
        if client == VERIFY:
            return CLIENTS[client](bench, data, folder), "no difference"
        for table in data.tables:
            bench.target_session.execute(f"TRUNCATE {data.keyspace}.{table}")
        cost = CLIENTS[client](bench, data, folder)
    verdict = data.check(bench.target_session, data.keyspace)
    if client == COPY and verdict != EXACT:
        raise NoFigureError(verdict)
    return cost, verdict


def _compare(report: Report, title: str, case: CopyCase, results: Results) -> None:
    """Compare `copy` with the best of its peers. Rates are compared, because a slow peer may have copied fewer rows."""
    if (COPY, rows := case.rows) not in results:
        return

    def against(measure: str, figure: str, peers: Collection[str], kind: str, goal: int) -> None:
        rates = {key: key[1] / getattr(cost, figure) for key, cost in results.items()}
        if best := max((key for key in rates if key[0] in peers), key=rates.get, default=None):
            ratio = rates[COPY, rows] / rates[best]
            measured = f"{ratio:.1f}x {best[0]}" + ("" if best[1] == rows else f" (on {best[1]:,} rows)")
            report.target(f"{title}: {measure}", f"{goal}x the best {kind}", measured, ratio >= goal)

    against("rows per CPU-second, to tools", "cpu_seconds", TOOLS, "tool", case.goals[0])
    against("rows per CPU-second, to scripts", "cpu_seconds", LIBRARIES, "script", case.goals[1])
    against("rows a second", "wall_seconds", TOOLS, "tool", 2)
    if (VERIFY, rows) in results:
        ratio = results[COPY, rows].cpu_seconds / results[VERIFY, rows].cpu_seconds
        report.target(f"{title}: `verify`, rows per CPU-second", "as many as `copy`", f"{ratio:.2f}x", ratio >= 1)
