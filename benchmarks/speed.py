"""Copy one table between two real Cassandra nodes with each client in turn, and compare what it costs them."""

import json
import shutil
from collections import defaultdict
from statistics import median
from typing import Any

from benchmarks.bench import COMMAND, Bench, common_arguments, hardware, note, seeded_bench
from benchmarks.clients import CLIENTS, OURS
from benchmarks.measure import Cost, measure
from migrate.report.console import say, table

_FIGURES = {"wall_seconds": "Wall, s", "cpu_seconds": "Client CPU, s", "peak_megabytes": "Largest process, MB"}


def main() -> None:
    parser = common_arguments(__doc__, rows=1_000_000)
    parser.add_argument("--repeat", type=int, default=3, help="timed runs of each client; default: %(default)s")
    parser.add_argument("--clients", nargs="+", choices=CLIENTS, default=list(CLIENTS))
    arguments = parser.parse_args()
    with seeded_bench(arguments) as bench:
        costs = _race(bench, arguments.clients, arguments.repeat)
    figures = {
        "hardware": hardware(),
        "shape": arguments.shape,
        "rows": arguments.rows,
        "repeat": arguments.repeat,
        "results": {name: _summary(runs, arguments.rows) for name, runs in costs.items()},
        "help_seconds": _spread([measure([COMMAND, "--help"]).wall_seconds for _ in range(9)]),
    }
    if arguments.json:
        print(json.dumps(figures))
    else:
        _show(figures)


def _race(bench: Bench, clients: list[str], repeat: int) -> dict[str, list[Cost]]:
    note("Warming both servers with an untimed copy and verify")
    for step in ("create", "copy", "verify"):
        measure(bench.command(step, bench.scratch / "warm"))

    costs = defaultdict(list)
    for turn in range(repeat):
        for name in reversed(clients) if turn % 2 else clients:  # so that no client always meets the warmer servers
            folder = bench.scratch / name
            bench.empty_target()
            costs[name].append(cost := CLIENTS[name](bench, folder))
            bench.check_count(name)
            note(f"{name}, run {turn + 1}: {cost.wall_seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU")
            if name == OURS:
                costs[f"{OURS} verify"].append(measure(bench.command("verify", folder)))
            shutil.rmtree(folder)
    return costs


def _summary(runs: list[Cost], rows: int) -> dict[str, Any]:
    spreads = {figure: _spread([getattr(run, figure) for run in runs]) for figure in _FIGURES}
    return {**spreads, "rows_per_cpu_second": round(rows / spreads["cpu_seconds"]["median"])}


def _spread(values: list[float]) -> dict[str, float]:
    return {"median": median(values), "min": min(values), "max": max(values)}


def _show(figures: dict[str, Any]) -> None:
    def text(spread: dict[str, float], digits: int = 1) -> str:
        return "{median:.{0}f} ({min:.{0}f} to {max:.{0}f})".format(digits, **spread)

    results = figures["results"]
    say(f"{figures['rows']:,} rows of the shape {figures['shape']}, on {figures['hardware']}")
    table(
        ["Client", *_FIGURES.values(), "Rows per CPU-second"],
        ([name, *(text(each[key]) for key in _FIGURES), each["rows_per_cpu_second"]] for name, each in results.items()),
        f"Median and range of {figures['repeat']} runs",
    )
    for peer in CLIENTS:
        if peer != OURS and {peer, OURS} <= results.keys():
            wall, cpu = (results[peer][key]["median"] / results[OURS][key]["median"] for key in list(_FIGURES)[:2])
            say(f"{peer} takes {wall:.1f} times the wall time of {OURS}, and {cpu:.1f} times the CPU.")
    say(f"--help takes {text(figures['help_seconds'], 2)} s.")


if __name__ == "__main__":
    main()
