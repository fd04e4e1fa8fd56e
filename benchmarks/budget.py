"""Copy into the rehearsal target under --write-units, and report the rate that the target saw."""

import json
import os
from typing import Any

from benchmarks.bench import common_arguments, hardware, note, seeded_bench
from benchmarks.measure import measure
from migrate.cluster.login import Login
from migrate.rehearsal.options import Options
from migrate.rehearsal.target import running_target

_WINDOW_SECONDS = 5


def main() -> None:
    parser = common_arguments(__doc__, rows=300_000)
    parser.add_argument("--write-units", type=int, default=5000, help="the budget, a second; default: %(default)s")
    arguments = parser.parse_args()
    # With no limit on the table, only the client shapes the rate.
    options = Options(table_write_units=0)
    with seeded_bench(arguments) as bench, running_target(Login(bench.target), options) as target:
        env = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | target.env
        measure(bench.command("create", bench.scratch, target.url), env)
        note(f"Copying at {arguments.write_units:,} write units a second")
        copy = [*bench.command("copy", bench.scratch, target.url), "--write-units", arguments.write_units]
        cost = measure(copy, env)
        stats = target.stats()
        bench.check_count("copy")

    budget, seen = arguments.write_units, rates(stats["timeline"])
    figures = {
        "hardware": hardware(),
        "rows": arguments.rows,
        "budget": budget,
        "throttles": stats["throttles"],
        "cpu_seconds": cost.cpu_seconds,
        "peak_megabytes": cost.peak_megabytes,
        **seen,
    }
    if arguments.json:
        print(json.dumps(figures))
        return
    print(f"{arguments.rows:,} rows at a budget of {budget:,} write units a second, on {figures['hardware']}")
    print(f"Highest {_WINDOW_SECONDS} s offered: {seen['highest']:,.0f} a second ({seen['highest'] / budget:.1%})")
    print(f"Average accepted over {seen['seconds']:.1f} s: {seen['average']:,.0f} ({seen['average'] / budget:.1%})")
    print(f"Throttles: {stats['throttles']:,}")
    print(f"Client CPU: {cost.cpu_seconds:.1f} s. Largest process: {cost.peak_megabytes:.0f} MB")


def rates(timeline: dict[str, Any]) -> dict[str, float]:
    """Units a second, from the first write to the last. The peak counts throttled writes too; the average does not."""
    offered, step = timeline["offered"], timeline["step_seconds"]
    width, seconds = round(_WINDOW_SECONDS / step), len(offered) * step
    highest = max(sum(offered[start : start + width]) for start in range(len(offered)))
    return {"highest": highest / _WINDOW_SECONDS, "average": sum(timeline["accepted"]) / seconds, "seconds": seconds}


if __name__ == "__main__":
    main()
