"""Copy mixed tables through kills, injected faults and a source restart, and prove that nothing was lost."""

import json
import logging
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

from benchmarks.bench import hardware, note
from benchmarks.soak.environment import seeded_environment
from benchmarks.soak.scenarios import FOLLOW_SCENARIOS, SCENARIOS, run_scenarios
from migrate.report.console import say, table

_ROWS_PER_PLANTED = 25  # at least, for the smallest table to have a row for each of its faults


def main() -> int:
    options = _options()
    logging.getLogger("cassandra").setLevel(logging.CRITICAL)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("Stopped."))
    signal.signal(signal.SIGALRM, lambda *_: sys.exit(f"Gave up after {options.minutes} minutes."))
    signal.alarm(60 * options.minutes)

    steps: list[dict[str, Any]] = []
    began = time.monotonic()
    with seeded_environment(options) as soak:
        before = time.monotonic()
        for measured in run_scenarios(soak, options.scenario or list(SCENARIOS)):
            steps.append(asdict(measured) | {"seconds": round(time.monotonic() - before)})
            before = time.monotonic()
            note(f"{measured.scenario}: {measured.step}: {steps[-1]['seconds']} s, {measured.wrong:,} wrong")
            for example in measured.examples:
                note(f"  {example}")
        soak.rehearsal.process.terminate()
        faults = soak.rehearsal.finish()[-1]["faults"]

    seconds = round(time.monotonic() - began)
    figures = {"hardware": hardware(), "rows": options.rows, "seed": options.seed, "seconds": seconds}
    figures |= {"nodes": options.nodes, "steps": steps, "faults": faults}
    if options.json:
        print(json.dumps(figures))
    else:
        _show(figures)
    return 1 if any(step["wrong"] for step in steps) else 0


def _options() -> Namespace:
    parser = ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="default: %(default)s")
    parser.add_argument(
        "--nodes", type=int, choices=(1, 3), default=1, help="of the source; with 3, one replica is stale; default: 1"
    )
    parser.add_argument("--kills", type=int, default=20, help="of each copy; default: %(default)s")
    parser.add_argument("--faults", default="0.05", help="as for `rehearse --faults`; default: %(default)s")
    parser.add_argument("--planted", type=int, default=1000, help="faults for `verify` to find; default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, help="of the kills, the faults and the application")
    parser.add_argument(
        "--scenario",
        action="append",
        choices=[*SCENARIOS, *FOLLOW_SCENARIOS],
        help="repeatable; default: those of copy",
    )
    parser.add_argument(
        "--backend", metavar="URL", help="a running Cassandra 5.0 for the target's rows; default: start one"
    )
    parser.add_argument("--minutes", type=int, default=60, help="give up after this long; default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    options = parser.parse_args()
    options.follows = not FOLLOW_SCENARIOS.keys().isdisjoint(options.scenario or ())
    if options.follows:
        if len(options.scenario) > 1:
            parser.error("a scenario of `follow` runs alone")
        options.nodes, options.planted = 3, 1
    if options.kills < 0 or options.planted < 1 or options.minutes < 1:
        parser.error("--planted and --minutes must be at least 1, and --kills at least 0")
    if options.rows < (least := max(_ROWS_PER_PLANTED * options.planted, 1000)):
        parser.error(f"--rows must be at least {least:,} with --planted {options.planted}")
    return options


def _show(figures: dict[str, Any]) -> None:
    def listed(counts: dict[str, int]) -> str:
        return ", ".join(f"{name} {count:,}" for name, count in sorted(counts.items()))

    rows = (
        [each["scenario"], each["step"], each["seconds"], each["wrong"], listed(each["counts"])]
        for each in figures["steps"]
    )
    table(["Scenario", "Step", "Seconds", "Wrong", "Counts"], rows)
    say(f"Injected by the target: {listed(figures['faults']) or 'nothing'}")
    say(f"Nodes of the source: {figures['nodes']}")
    say(f"{figures['rows']:,} rows, seed {figures['seed']}, {figures['seconds']:,} s in all, on {figures['hardware']}")


if __name__ == "__main__":
    sys.exit(main())
