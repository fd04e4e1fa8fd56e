"""The Spark task that does one part of some work on a workspace in S3, such as a join of fingerprints.

Like a worker's task, it is sent no secret. It asks the driver for the access to S3 over mutual TLS.
"""

import pickle
import socket
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from migrate.engines.remote.task import TaskReply, WorkerBootstrap, trusted_identity
from migrate.engines.remote.tls import tls_context
from migrate.errors import IncompleteError, InputError

if TYPE_CHECKING:
    from migrate.state.s3 import S3Access
    from migrate.state.shared_storage import SharedStorage

_Result = TypeVar("_Result")
# Does the part with this number. It must be picklable, and Spark may run it more than once.
PartWork = Callable[["SharedStorage", int], _Result]

_CONNECT_SECONDS = 60


def run_part(bootstrap: WorkerBootstrap, work: bytes, number: int, folder: Path, scratch: Path) -> TaskReply:
    """Do one part of a pickled `PartWork`. `folder` is as for `run_task`, and `scratch` is for temporary files.

    An error that another try might avoid is raised, so that Spark makes that try.
    """
    if isinstance(identity := trusted_identity(bootstrap, folder), TaskReply):
        return identity
    from migrate.state.shared_storage import SharedStorage  # only now that this is known to be the driver's release

    try:
        return TaskReply(result=pickle.loads(work)(SharedStorage(lambda: _ask(bootstrap, identity), scratch), number))
    except InputError as error:
        return TaskReply(result=InputError(str(error)))


def _ask(bootstrap: WorkerBootstrap, identity: Path) -> "S3Access":
    context = tls_context(identity, server=False)
    context.load_verify_locations(cadata=bootstrap.certificate)
    try:
        with (
            socket.create_connection((bootstrap.host, bootstrap.port), _CONNECT_SECONDS) as plain,
            context.wrap_socket(plain) as connection,
            connection.makefile("rb") as reply,
        ):
            access: S3Access | Exception = pickle.load(reply)
    except (OSError, EOFError) as error:
        raise IncompleteError(f"A task cannot reach the driver at {bootstrap.host}:{bootstrap.port}: {error}") from None
    if isinstance(access, Exception):
        raise access
    return access
