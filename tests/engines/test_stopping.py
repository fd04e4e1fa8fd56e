"""A signal can arrive while a finalizer runs. Python cannot raise from one, and the command must stop all the same."""

import subprocess
import sys

import pytest

PROGRAM = """
import signal, time
from migrate.engines.stopping import interrupt_on_first_signal, interrupt_on_signals

class Finalized:
    def __del__(self):
        {in_finalizer}

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
try:
    {before}
    with interrupt_on_signals():
        {within}
        Finalized()
        time.sleep({seconds})
    print("finished")
except KeyboardInterrupt:
    print("interrupted")
"""


def run(in_finalizer, before="pass", within="pass", seconds=30):
    program = PROGRAM.format(in_finalizer=in_finalizer, before=before, within=within, seconds=seconds)
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    return result.stdout.strip(), result.stderr


@pytest.mark.parametrize(
    ("name", "setting"),
    [
        ("SIGINT", {}),
        ("SIGTERM", {}),
        ("SIGHUP", {}),
        ("SIGTERM", {"before": "signal.signal(signal.SIGINT, signal.SIG_IGN)"}),  # as a script's background job has it
        ("SIGINT", {"within": "interrupt_on_first_signal()"}),
    ],
)
def test_a_signal_in_a_finalizer_still_interrupts(name, setting):
    assert run(f"signal.raise_signal(signal.{name})", **setting) == ("interrupted", "")


def test_another_error_in_a_finalizer_is_printed_and_stops_nothing():
    outcome, messages = run("raise ValueError('no such value')", seconds=0.3)
    assert outcome == "finished"
    assert "no such value" in messages


def test_a_signal_in_a_finalizer_outlasts_the_inner_block_in_which_it_came():
    inner = "with interrupt_on_signals(): Finalized()"
    once = "Finalized.__del__ = lambda _: None; signal.raise_signal(signal.SIGINT)"
    assert run(once, within=inner, seconds=10) == ("interrupted", "")
