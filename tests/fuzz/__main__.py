"""Feed mutated input to the readers of CQL, frames and logs. Each must give a result or its own error."""

import json
import resource
import signal
import sys
import traceback
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import psutil

from tests.fuzz import commit_log, cql, frames, query_log

_SECONDS_PER_INPUT = 5  # of CPU, so a busy machine makes no difference
_SPARE_BYTES = 256 * 2**20


class OutOfTime(BaseException):
    """Not an Exception, so that the code under test cannot take it for an error of its own."""


def main():
    parser = ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("target", choices=["commit-log", "cql", "frames", "query-log"])
    parser.add_argument("--inputs", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="an input's number is its seed, so any can be run again")
    parser.add_argument("--scripts", type=Path, nargs="+", default=[], help="more CQL files to start from")
    options = parser.parse_args()

    outcomes, faults = Counter(), {}
    with TemporaryDirectory() as folder:
        target = {
            "commit-log": lambda: commit_log.Target(Path(folder)),
            "cql": lambda: cql.Target(Path(folder), options.scripts),
            "frames": frames.Target,
            "query-log": lambda: query_log.Target(Path(folder)),
        }[options.target]()
        _set_caps()
        for number in range(options.first, options.first + options.inputs):
            given = target.invent(Random(number))
            try:
                signal.setitimer(signal.ITIMER_PROF, _SECONDS_PER_INPUT)
                outcomes[target.read(given)] += 1
            except (Exception, OutOfTime) as error:
                place = traceback.extract_tb(error.__traceback__)[-2 if isinstance(error, OutOfTime) else -1]
                fault = f"{type(error).__name__} at {place.filename}:{place.lineno}"
                faults.setdefault(fault, f"input {number}, of length {len(given)}: {given[:300]!r}")
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps({"outcomes": outcomes, "faults": faults}, indent=1))
    return bool(faults)


def _set_caps():
    def out_of_time(*_):
        raise OutOfTime

    signal.signal(signal.SIGPROF, out_of_time)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + _SPARE_BYTES,) * 2)


if __name__ == "__main__":
    sys.exit(main())
