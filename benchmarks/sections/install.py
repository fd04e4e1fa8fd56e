"""What the first `copy` after an install costs, beside later ones."""

import subprocess
import sys
from pathlib import Path
from statistics import median

from benchmarks.bench import COMMAND, Bench, note, scratch
from benchmarks.report import Report
from benchmarks.shapes import NARROW

_ROWS = 1_000
_GOAL_SECONDS = 0.3


def install(bench: Bench, report: Report) -> None:
    """pip installs the checkout into a new environment, and the command gets an empty cache folder."""
    with scratch() as folder, bench.dataset(NARROW, _ROWS) as data:
        note("Installing into a new environment")
        programs, seconds = folder / "venv" / "bin", []
        subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
        pip = [programs / "pip", "install", "--quiet", "--disable-pip-version-check", Path(__file__).parents[2]]
        subprocess.run(pip, check=True, timeout=bench.seconds_left())
        for _ in range(1 + bench.plan.repeat):
            with bench.tables_on_target(data), scratch() as state:
                _, *arguments = bench.command("copy", data, state)
                cost = bench.run([programs / COMMAND.name, *arguments], {"XDG_CACHE_HOME": str(folder / "cache")})
                data.require_exact(bench.target_session, data.keyspace)
            seconds.append(cost.cpu_seconds)
    more = seconds[0] - median(seconds[1:])
    goal = f"under {_GOAL_SECONDS} CPU-seconds more"
    report.target("The first `copy` after an install", goal, f"{more:.2f} more", more < _GOAL_SECONDS)
