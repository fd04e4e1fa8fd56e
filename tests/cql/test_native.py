"""Kernels are compiled once, and then run without numba."""

import os
import subprocess
import sys

import numpy as np
import pytest

from migrate.cql import kernels
from migrate.cql.native.loading import address_of
from migrate.cql.native.parameters import KernelParameter

PROGRAM = """
import sys
import numpy as np
from migrate.cql.native import kernel

@kernel("i8[:]", "i8")
def pick(numbers, at):
    return numbers[at] * 7

print(pick(np.arange(10)[::-2], 1), "numba" in sys.modules)
"""


def test_code_is_kept_for_a_read_only_install_and_compiled_again_when_damaged(tmp_path):
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "__pycache__").touch()  # no folder can be made there, even by root

    def run():
        env = os.environ | {"HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, tmp_path / "program.py"], env=env, text=True).split()

    assert run() == ["49", "True"]
    assert run() == ["49", "False"]
    (kept,) = tmp_path.rglob("*.kernel")
    kept.write_bytes(kept.read_bytes()[:-9])
    assert run() == ["49", "True"]


@pytest.mark.parametrize("out", [np.empty(4, np.int32), np.empty((4, 1), np.int64), np.empty(8, np.int64)[::2]])
def test_an_array_of_another_layout_never_reaches_the_machine_code(out):
    with pytest.raises(TypeError, match="count_digits takes"):
        kernels.count_digits(np.arange(4), out)


def test_a_kernel_that_could_raise_is_refused_when_it_is_compiled():
    def checked(number):
        if number < 0:
            raise ValueError("negative")
        return number

    with pytest.raises(TypeError, match="checked may not allocate memory or raise"):
        address_of(checked, [KernelParameter.parse("i8")])


def test_a_kernel_compiles_by_itself_if_only_its_inner_function_calls_a_helper():
    program = (
        "from migrate.cql.native import loading; "
        "loading._read = lambda *_: None; "  # as on a machine where no kernel has been compiled yet
        "from migrate.cql.cells import Cells; print(len(set(Cells.of([b'a', b'b', b'a']).hashes())))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "2"
