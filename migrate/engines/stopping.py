"""How a command is stopped. This is the only module that installs signal handlers.

Outside a pass, a signal to stop becomes a KeyboardInterrupt, so that `finally` blocks restore capacity and write the
report. During a pass the engine takes the signals instead, and saves the work in flight before it raises StoppedError.
Python delivers signals only to the main thread, so a run in another thread is stopped through `EngineHooks.stop`.
"""

import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_REPEAT_SECONDS = 0.1  # long enough for the finalizer that lost an interrupt to have returned
_repeating = threading.Lock()  # held by the outermost `interrupt_on_signals` of the main thread


@contextmanager
def interrupt_on_signals() -> Iterator[None]:
    """Make SIGTERM and SIGHUP act like Ctrl-C, unless they are already handled or ignored, as under `nohup`."""

    def hang_up(*_: object) -> None:
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # the terminal and its shell each send one
        signal.raise_signal(signal.SIGTERM)

    handlers: dict[signal.Signals, Any] = {signal.SIGTERM: signal.default_int_handler, signal.SIGHUP: hang_up}
    unhandled = {number: each for number, each in handlers.items() if signal.getsignal(number) is signal.SIG_DFL}
    with _handling(unhandled), _repeating_lost_interrupts():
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

    def handle_with(handler: Any) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, handler)

    def interrupt(*_: object) -> None:
        handle_with(signal.SIG_IGN)
        raise KeyboardInterrupt

    def listen_again(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is KeyboardInterrupt:
            handle_with(interrupt)
        report(lost)

    report, sys.unraisablehook = sys.unraisablehook, listen_again
    handle_with(interrupt)


@contextmanager
def call_on_signals(callback: Callable[[], object]) -> Iterator[None]:
    """Call `callback` at each Ctrl-C or SIGTERM, and raise nothing."""
    with _handling(dict.fromkeys((signal.SIGINT, signal.SIGTERM), lambda *_: callback())):
        yield


@contextmanager
def _repeating_lost_interrupts() -> Iterator[None]:
    """Send the signal again if its KeyboardInterrupt was raised in a finalizer, where Python only prints it.

    Only the outermost block does so, since the end of a block cancels a repeat that is still due.
    """

    def repeat(lost: "sys.UnraisableHookArgs") -> None:
        if lost.exc_type is not KeyboardInterrupt:
            report(lost)
            return
        number = next(each for each in _STOP_SIGNALS if callable(signal.getsignal(each)))
        timer = threading.Timer(_REPEAT_SECONDS, signal.pthread_kill, (threading.get_ident(), number))
        stack.callback(timer.cancel)
        timer.start()

    with ExitStack() as stack:
        if _is_main_thread() and _repeating.acquire(blocking=False):
            stack.callback(_repeating.release)
            report, sys.unraisablehook = sys.unraisablehook, repeat
            stack.callback(setattr, sys, "unraisablehook", report)
        yield


@contextmanager
def _handling(handlers: Mapping[signal.Signals, Any]) -> Iterator[None]:
    """Install the handlers for the length of the block. Only the main thread may, so elsewhere this does nothing."""
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items() if _is_main_thread()}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
