"""Starts workers as processes on this machine, each connected to the coordinator by a socket pair.

One parent process imports the jobs and loads the kernels, and then forks the workers, so that this cost is paid only
once. It is a fresh interpreter, unless the command line has forked it ahead, which saves importing everything twice.
A coordinator that has begun its work is never forked, because it has threads running and connections open.
"""

import ctypes
import gc
import importlib
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import uvloop

from migrate.cql.kernels import load_kernels
from migrate.engines import worker
from migrate.engines.rpc import RpcConnection
from migrate.engines.stopping import end_on_signals

# The environment variables of every worker process, on this machine or another.
ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",  # otherwise numpy starts threads, which a process that forks must not have
    "ARROW_DEFAULT_MEMORY_POOL": "system",  # so that Arrow reuses the same memory as the pages
}
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD. Without them it hands each page's buffers back to the kernel, and the
# next page has to fault them in again.
_MALLOC_OPTIONS = {-1: 32 * 2**20, -3: 16 * 2**20}
_GC_THRESHOLD = 700  # Python's default, which the command line has raised for itself
_EXIT_SECONDS = 2


@dataclass(frozen=True)
class _Parent:
    """The process that forks the workers.

    It has its own session, so that Ctrl-C goes to the coordinator alone, which lets the workers finish their pages.
    """

    pid: int
    control: socket.socket  # takes a socket for each worker, and closes when they have all ended
    wait: Callable[[], object]

    def start_workers(self, sockets: Sequence[socket.socket]) -> None:
        with suppress(OSError):  # If the parent has died, that shows as the death of the workers.
            for each in sockets:
                socket.send_fds(self.control, [b"."], [each.fileno()])
            self.control.shutdown(socket.SHUT_WR)
        for each in sockets:
            each.close()

    def close(self) -> None:
        with self.control, suppress(ConnectionError, ProcessLookupError):
            self.control.settimeout(_EXIT_SECONDS)
            try:
                self.control.recv(1)
            except TimeoutError:
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()


_forked_ahead: list[_Parent] = []


@contextmanager
def forked_ahead(module: str) -> Iterator[None]:
    """Import the module, and fork the parent of the first local workers that the block starts.

    The caller must have no file or connection open, since the workers would share it.
    """
    importlib.import_module(module)
    if threading.active_count() == 1:
        _forked_ahead.append(_fork_parent())
    try:
        yield
    finally:
        if _forked_ahead:
            with closing(_forked_ahead.pop()) as unused:
                unused.start_workers([])


@contextmanager
def local_workers(count: int, modules: Sequence[str]) -> Iterator[list[socket.socket]]:
    """Start workers that have `modules` imported. Each one ends when its socket is closed."""
    with closing(_forked_ahead.pop() if _forked_ahead else _spawn_parent(modules)) as parent, ExitStack() as stack:
        ours, theirs = zip(*(socket.socketpair() for _ in range(count)), strict=True)
        parent.start_workers(theirs)
        yield [stack.enter_context(each) for each in ours]


def _spawn_parent(modules: Sequence[str]) -> _Parent:
    ours, theirs = socket.socketpair()
    with theirs:
        program = f"from {__name__} import fork_workers; fork_workers({theirs.fileno()}, {list(modules)})"
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", program],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=os.environ | ENVIRONMENT,
            start_new_session=True,
        )
    return _Parent(process.pid, ours, process.wait)


def _fork_parent() -> _Parent:
    ours, theirs = socket.socketpair()
    gc.freeze()
    if pid := os.fork():
        theirs.close()
        return _Parent(pid, ours, lambda: _reap(pid))
    try:
        os.setsid()
        end_on_signals()
        ours.close()
        with Path(os.devnull).open("r+b") as nothing:
            for standard in (0, 1):
                os.dup2(nothing.fileno(), standard)
        fork_workers(theirs.detach(), [])
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _reap(pid: int) -> None:
    with suppress(ChildProcessError):  # the system has done it, if the command was started with SIGCHLD ignored
        os.waitpid(pid, 0)


def load_jobs(modules: Sequence[str]) -> None:
    """Import the modules, load their kernels, and set up the memory of this process for handling pages.

    The objects that this makes are kept from the garbage collector, whose visits would copy their memory pages into
    every forked worker.
    """
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    load_kernels()
    gc.freeze()
    gc.set_threshold(_GC_THRESHOLD)
    gc.enable()
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        for option, value in _MALLOC_OPTIONS.items():
            mallopt(option, value)


def fork_workers(control_descriptor: int, modules: list[str]) -> NoReturn:
    """The program of the parent process: fork a worker for each socket that arrives, and wait until all have ended."""
    control = socket.socket(fileno=control_descriptor)
    load_jobs(modules)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        if os.fork() == 0:
            control.close()
            uvloop.run(worker.exit_after(serve(socket.socket(fileno=descriptors[0]))))
        os.close(descriptors[0])
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(0)


async def serve(connection: socket.socket) -> None:
    await worker.serve(await RpcConnection.over(connection))
