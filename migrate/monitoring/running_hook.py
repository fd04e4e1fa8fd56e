"""A file that names the hook which is running, so that the next command can find one that has outlived its own.

The hook inherits a lock on the file. That tells it from a later process with the same id.
"""

import fcntl
import os
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TextIO

from migrate.config.hooks import Hook

_POLL_SECONDS = 0.1


@contextmanager
def hook_file(path: Path | None) -> Iterator[TextIO | None]:
    """Yields the locked file. A full disk must not keep a hook from running, so then it yields None."""
    if path is None:
        yield None
        return
    file = None
    with suppress(OSError):
        path.unlink(missing_ok=True)  # A service that an earlier hook has started may still hold that one's lock.
        file = path.open("x")
        fcntl.flock(file, fcntl.LOCK_EX)
    try:
        yield file
    finally:
        with suppress(OSError):
            path.unlink(missing_ok=True)
            if file:
                file.close()


def note_hook(file: TextIO, hook: Hook, pid: int, seconds: float) -> None:
    with suppress(OSError):
        print(hook, pid, time.time() + seconds, file=file, flush=True)


def end_leftover_hook(path: Path, notify: Callable[[str], None]) -> None:
    """Returns once the hook in `path` has ended. `freeze` is killed, and any other gets the rest of its time."""
    with suppress(OSError, ValueError), path.open() as file:
        hook, pid, deadline = file.read().split()
        if hook != Hook.FREEZE and _is_running(file, int(pid)):
            notify(f"Waiting for the {hook} hook of an earlier command, which is still running as process {pid}")
            while time.time() < float(deadline) and _is_running(file, int(pid)):
                time.sleep(_POLL_SECONDS)
        if _is_running(file, int(pid)):
            os.killpg(int(pid), signal.SIGKILL)
        path.unlink()


def _is_running(file: TextIO, pid: int) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        with suppress(ProcessLookupError):
            return os.getsid(pid) == pid
    return False
