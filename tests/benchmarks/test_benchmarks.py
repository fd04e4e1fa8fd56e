import json
import subprocess
import sys

import pytest

from benchmarks.budget import rates
from benchmarks.measure import measure

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks read Linux's accounting")


@pytest.fixture
def benchmark(pytestconfig, source, target):
    def run(name, *arguments):
        command = [sys.executable, "-m", f"benchmarks.{name}", "--nodes", source.url, target.url, "--json", *arguments]
        return json.loads(subprocess.check_output(command, cwd=pytestconfig.rootpath))

    return run


def test_an_orphans_cpu_and_memory_are_counted():
    program = """if True:
        import os, time
        if not os.fork():
            os.close(1)
            held = b"x" * 200_000_000
            while time.process_time() < 0.5:
                pass
    """
    cost = measure([sys.executable, "-c", program])
    assert cost.cpu_seconds >= 0.5
    assert 200 <= cost.peak_megabytes < 260


def test_a_failed_command_gives_no_figure():
    with pytest.raises(SystemExit, match="exit code 1:\nbroken"):
        measure([sys.executable, "-c", "exit('broken')"])


def test_the_peak_counts_what_was_offered_and_the_average_what_was_accepted():
    timeline = {"step_seconds": 2.5, "offered": [10, 30, 70, 10], "accepted": [10, 30, 50, 10]}
    assert rates(timeline) == {"highest": 20, "average": 10, "seconds": 10}


def test_the_speed_benchmark_runs(benchmark):
    figures = benchmark("speed", "--rows", "500", "--repeat", "1", "--clients", "keyspaces-migrate")
    assert list(figures["results"]) == ["keyspaces-migrate", "keyspaces-migrate verify"]


def test_the_budget_benchmark_sees_every_write(benchmark):
    figures = benchmark("budget", "--rows", "500", "--write-units", "1000")
    assert figures["average"] * figures["seconds"] == pytest.approx(500)
