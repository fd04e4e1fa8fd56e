"""Measure the product and its peers, and print the Markdown that docs/performance.md holds."""

import compileall
import shlex
import sys
import time
from argparse import ArgumentParser
from contextlib import ExitStack
from pathlib import Path

from benchmarks.bench import Bench, hardware, note
from benchmarks.clients import CLIENTS
from benchmarks.plans import LIBRARIES, PLANS, TOOLS
from benchmarks.report import Report
from benchmarks.sections import (
    capacity,
    commands,
    expiries,
    features,
    install,
    peers,
    repairs,
    replicas,
    transforms,
    units,
)
from migrate.rehearsal.local import NodeSpec, local_nodes

# The most important come first, in case the time runs out.
_SECTIONS = {
    section.__name__: section
    for section in (
        peers.narrow,
        capacity.quota,
        capacity.throttling,
        units.units,
        peers.shapes,
        replicas.replicas,
        repairs.repair,
        repairs.idle,
        expiries.expiries,
        features.features,
        transforms.transforms,
        commands.commands,
        peers.sizes,
        install.install,
    )
}
# Each of the peers' batches would earn two warnings, and logging them would count against the peers.
_NO_WARNINGS = {"unlogged_batch_across_partitions_warn_threshold": 1_000, "batch_size_warn_threshold": "50KiB"}
_PEERS = {name.split()[0].lower(): name for name in (*TOOLS, *LIBRARIES)}


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=f"default: {' '.join(_SECTIONS)}")
    parser.add_argument("--plan", choices=PLANS, default="default", help="sizes and repeats; `full` takes hours")
    parser.add_argument("--peers", nargs="*", choices=_PEERS, default=list(_PEERS), help="default: all")
    parser.add_argument("--minutes", type=float, help="stop measuring after this long; default: by the plan")
    parser.add_argument("--output", type=Path, default=Path("benchmark.md"), help="default: %(default)s")
    parser.add_argument(
        "--nodes", nargs=2, metavar=("SOURCE", "TARGET"), help="URLs of running nodes with no login; default: start two"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - _SECTIONS.keys():
        parser.error(f"no section is called {', '.join(sorted(unknown))}. There are: {', '.join(_SECTIONS)}")

    began, plan = time.monotonic(), PLANS[arguments.plan]
    deadline = began + 60 * (arguments.minutes or plan.minutes)
    clients = CLIENTS.keys() - {name for word, name in _PEERS.items() if word not in arguments.peers}
    report = Report(
        arguments.output, f"Measured by `{shlex.join([*parser.prog.split(), *sys.argv[1:]])}` on {hardware()}."
    )
    for package in ("migrate", "transforms", "benchmarks"):  # as pip has done for the peers
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    with ExitStack() as stack:
        spec = NodeSpec(heap="4g", busy=True, yaml=_NO_WARNINGS)
        source, target = arguments.nodes or [node.url for node in stack.enter_context(local_nodes(spec, spec))]
        bench = Bench(stack, plan, clients, source, target, deadline)
        for name in arguments.sections or plan.sections or _SECTIONS:
            with report.attempt(f"The section `{name}`"):
                _SECTIONS[name](bench, report)
            note(f"Finished {name}, {(time.monotonic() - began) / 60:.1f} minutes in")
    print(report.markdown())
    return 1 if report.failures else 0


if __name__ == "__main__":
    sys.exit(main())
