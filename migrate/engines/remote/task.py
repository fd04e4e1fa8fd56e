"""The Spark task that starts a worker on another machine.

No secret is sent to a task. The first task on a machine makes a key there, and returns its certificate as the task's
result. The coordinator trusts the certificates that come back from its own tasks, and later tasks on that machine use
the key to connect.

The task's process lives for as long as its worker does, so this module imports little, to save memory.
"""

import hashlib
import os
import pickle
import socket
import subprocess
import sys
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from migrate.engines.remote.tls import certificate_in, new_identity
from migrate.state.files import atomic_write


@dataclass(frozen=True)
class WorkerBootstrap:
    """Everything that a task is given. None of it is secret."""

    host: str  # where the coordinator listens
    port: int
    certificate: str  # the coordinator's own
    trusted: frozenset[bytes]  # the digests of the certificates that the coordinator accepts
    modules: tuple[str, ...]  # those that define the jobs
    environment: dict[str, str]
    release: str  # of keyspaces-migrate on the coordinator's machine


class TaskReply(NamedTuple):
    """The result of a task, which has one of these."""

    certificate: str | None = None  # this machine's, if the coordinator does not trust it yet
    problem: str | None = None  # why the worker ended, or could not start
    result: Any = None  # of a task that does one part of some work


def digest(certificate: str) -> bytes:
    return hashlib.sha256(certificate.encode()).digest()


def release() -> str:
    return version("keyspaces-migrate")


def run_task(bootstrap: WorkerBootstrap, folder: Path) -> TaskReply:
    """Run a worker until it ends. `folder` is private to one executor, and all of its tasks share it."""
    if isinstance(identity := trusted_identity(bootstrap, folder), TaskReply):
        return identity
    return TaskReply(problem=f"on {socket.gethostname()}, {_run_worker(bootstrap, identity)}")


def trusted_identity(bootstrap: WorkerBootstrap, folder: Path) -> Path | TaskReply:
    """Return the file with this executor's key if the task can go ahead, and otherwise what the task must reply."""
    here = socket.gethostname()
    if release() != bootstrap.release:
        return TaskReply(problem=f"{here} has keyspaces-migrate {release()}, and the driver has {bootstrap.release}")
    identity = folder.absolute() / f".keyspaces-migrate-{digest(bootstrap.certificate).hex()[:16]}.pem"
    with FileLock(identity.with_suffix(".lock")):
        if not identity.exists():
            with atomic_write(identity, durable=False) as file:
                file.write(new_identity())
    if digest(certificate := certificate_in(identity)) not in bootstrap.trusted:
        return TaskReply(certificate)
    return identity


def _run_worker(bootstrap: WorkerBootstrap, identity: Path) -> str:
    """Run the worker in a process of its own, and return why it ended.

    That process can end at any moment without failing the task. It ends when the task does, because it watches its
    standard input.
    """
    with subprocess.Popen(
        [sys.executable, "-P", "-c", "from migrate.engines.remote.worker_main import main; main()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        env=os.environ | bootstrap.environment | {"PYTHONPATH": os.pathsep.join(sys.path)},
    ) as process:
        assert process.stdin and process.stderr
        pickle.dump((bootstrap, identity), process.stdin)
        process.stdin.flush()
        lines = process.stderr.read().decode(errors="replace").strip().splitlines()
        return lines[-1] if lines else f"a worker ended with exit code {process.wait()}"
