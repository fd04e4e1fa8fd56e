"""How a command is stopped. This is the only module that installs signal handlers.

Outside a pass, a signal to stop becomes a KeyboardInterrupt, so that `finally` blocks restore capacity and write the
report. During a pass the engine takes the signals instead, and saves the work in flight before it raises StoppedError.
Python delivers signals only to the main thread, so a run in another thread is stopped through `EngineHooks.stop`.
"""

import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP act like Ctrl-C, unless they are already handled or ignored, as under `nohup`."""

    def hang_up(*_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the terminal and its shell each send one
        signal.raise_signal(signal.SIGTERM)

    handlers: dict[signal.Signals, Any] = {signal.SIGTERM: signal.default_int_handler, signal.SIGHUP: hang_up}
    with _handling({number: each for number, each in handlers.items() if signal.getsignal(number) is signal.SIG_DFL}):
        yield


def end_on_signals() -> None:
    """Let a forked process drop the handlers that it has inherited. A signal that was ignored stays so."""
    for number in _STOP_SIGNALS:
        if callable(signal.getsignal(number)):
            signal.signal(number, signal.SIG_DFL)


def interrupt_on_first_signal() -> None:
    """Raise KeyboardInterrupt at the first signal to stop, and ignore later ones for the rest of the process.

    This is for a server, whose clean-up a second Ctrl-C must not cut short.
    """

    def interrupt(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    for number in _STOP_SIGNALS:
        signal.signal(number, interrupt)


@contextmanager
def call_on_signals(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` at each Ctrl-C or SIGTERM, and raise nothing."""
    with _handling(dict.fromkeys((signal.SIGINT, signal.SIGTERM), lambda *_: callback())):
        yield


@contextmanager
def _handling(handlers: Mapping[signal.Signals, Any]) -> Iterator[None]:
    """Install the handlers for the length of the block. Only the main thread may, so elsewhere this does nothing."""
    is_main = threading.current_thread() is threading.main_thread()
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items() if is_main}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
