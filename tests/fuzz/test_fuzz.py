import json
import subprocess
import sys

import pytest


@pytest.mark.parametrize(("target", "inputs"), [("cql", 500), ("frames", 10_000), ("commit-log", 200)])
def test_each_input_gives_a_result_or_a_clear_error(pytestconfig, target, inputs):
    """In a process of its own, since a cap on memory cannot be lifted."""
    command = [sys.executable, "-m", "tests.fuzz", target, "--inputs", str(inputs)]
    done = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    outcomes = json.loads(done.stdout)["outcomes"]
    assert min(outcomes["read"], outcomes["refused"]) > inputs / 20
