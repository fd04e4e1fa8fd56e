"""What a command costs, with every process that it starts. Linux only.

This file also runs as a small go-between, for two reasons. It adopts the processes that the command orphans, whose CPU
time would otherwise go uncounted. And a child's peak memory starts at its parent's, which is large in a benchmark.
"""

import ctypes
import json
import os
import resource
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass

_PR_SET_CHILD_SUBREAPER = 36


@dataclass(frozen=True)
class Cost:
    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float  # of the largest single process
    stdout: str

    def then(self, other: "Cost") -> "Cost":
        wall, cpu = self.wall_seconds + other.wall_seconds, self.cpu_seconds + other.cpu_seconds
        return Cost(wall, cpu, max(self.peak_megabytes, other.peak_megabytes), other.stdout)


def measure(command: Sequence[object], env: Mapping[str, str] | None = None) -> Cost:
    """Run `command`, and end the benchmark if it fails."""
    words = list(map(str, command))
    done = subprocess.run([sys.executable, "-P", __file__, *words], capture_output=True, text=True, env=env)
    if done.returncode:
        sys.exit(f"{' '.join(words)} ended with exit code {done.returncode}:\n{done.stderr[-3000:]}")
    return Cost(*json.loads(done.stdout))


def _go_between(command: list[str]) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    began = time.monotonic()
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True)
    wall = time.monotonic() - began
    with suppress(ChildProcessError):
        while True:
            os.wait()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(json.dumps([wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, done.stdout]))
    return done.returncode


if __name__ == "__main__":
    sys.exit(_go_between(sys.argv[1:]))
