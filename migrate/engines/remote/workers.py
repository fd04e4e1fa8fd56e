"""The coordinator's side of remote workers: it keeps a number of them running, and accepts connections from no
others. It also runs work in parts on the same executors."""

from __future__ import annotations

import asyncio
import pickle
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Protocol, TypeVar

from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.config.endpoint import Endpoint
from migrate.engines.background import in_background
from migrate.engines.local import ENVIRONMENT
from migrate.engines.remote.credentials import WorkerCredentials
from migrate.engines.remote.parts import PartWork
from migrate.engines.remote.task import TaskReply, WorkerBootstrap, digest, release
from migrate.engines.remote.tls import certificate_in, new_identity, tls_context
from migrate.engines.rpc import RpcConnection, picklable
from migrate.errors import IncompleteError
from migrate.shielding import shielded
from migrate.state.s3 import S3Access

_Result = TypeVar("_Result")

_RESTART_SECONDS = 1  # before a worker that has ended is started again
_CREDENTIALS_SECONDS = 60  # between look-ups; botocore renews credentials at least ten minutes before they expire
# How long a pass may go without any worker: when Spark only queues the tasks, and when they keep failing.
_QUEUED_SECONDS = 600
_FAILING_SECONDS, _MIN_FAILURES = 20, 3


class TaskLauncher(Protocol):
    """A cluster manager, such as Spark, that can run a function on some other machine."""

    def open(self) -> tuple[str, str]:
        """Connect. Returns the address on which this machine should listen, and the name by which others reach it."""

    def run(self, bootstrap: WorkerBootstrap) -> TaskReply:
        """Have some machine call `run_task`, and wait until it returns."""

    def run_parts(self, bootstrap: WorkerBootstrap, work: bytes, numbers: Sequence[int]) -> list[TaskReply]:
        """Have `run_part` called for each number, again if a machine is lost, and return the replies in that order."""

    def cancel(self) -> None:
        """End every call of `run` and `run_parts` that is under way."""


class RemoteWorkers:
    """Keeps `count` workers running, from each pass that needs them until other work needs their places."""

    def __init__(self, launcher: TaskLauncher, count: int, modules: Sequence[str], clock: Clock = SYSTEM_CLOCK) -> None:
        self.count = count
        self.connections: dict[RpcConnection, asyncio.Task[None]] = {}  # each with the task that serves it
        self.credentials = WorkerCredentials({})
        self._launcher = launcher
        self._modules = tuple(modules)
        self._clock = clock
        self._endpoints: set[Endpoint] = set()
        self._credentials_at = 0.0
        self._opening: asyncio.Task[asyncio.Server] | None = None
        self._trusted: frozenset[bytes] = frozenset()
        self._trust_lock = threading.Lock()
        self._problems: list[str] = []  # why tasks have ended since a worker last connected
        self._wanted, self._closed = threading.Event(), threading.Event()

    async def ensure_workers(self, endpoints: set[Endpoint], seconds_without_workers: float) -> None:
        """Start the workers if need be, and keep their credentials fresh. It is called throughout a pass.

        Raises IncompleteError once there is no more hope of getting a worker.
        """
        self._wanted.set()
        if (opening := self._open_once()).done():
            opening.result()
        if endpoints - self._endpoints or self._clock.now() - self._credentials_at > _CREDENTIALS_SECONDS:
            self._endpoints |= endpoints
            self.credentials = await asyncio.to_thread(WorkerCredentials.collect, self._endpoints)
            self._credentials_at = self._clock.now()
        if seconds_without_workers > _FAILING_SECONDS and len(self._problems) >= _MIN_FAILURES:
            raise IncompleteError(
                f"No worker could start on Spark: {self._problems[-1].rstrip('.')}. Each executor's Python needs this "
                "release of keyspaces-migrate, and a route to the driver."
            )
        if seconds_without_workers > _QUEUED_SECONDS:
            raise IncompleteError(
                f"Spark has run no worker for {seconds_without_workers:.0f} s. Check that the cluster has free cores "
                "and memory."
            )

    async def run_parts(self, work: PartWork[_Result], count: int, get_access: Callable[[], S3Access]) -> list[_Result]:
        """Stop the workers, which hold Spark's task slots, and return the results of `count` parts of the work."""

        async def send_access(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            try:
                writer.write(pickle.dumps(await asyncio.to_thread(get_access)))
            except Exception as error:
                writer.write(pickle.dumps(picklable(error)))
            writer.close()

        self._wanted.clear()
        await shielded(self._open_once())
        await self._end_tasks()
        server = await asyncio.start_server(send_access, self._address, 0, ssl=self._context, backlog=count + 100)
        bootstrap, pickled = replace(self._bootstrap, port=server.sockets[0].getsockname()[1]), pickle.dumps(work)
        try:
            return await in_background(lambda: self._collect(bootstrap, pickled, count))
        finally:
            server.close()

    def _collect(self, bootstrap: WorkerBootstrap, work: bytes, count: int) -> list[_Result]:
        """A new executor answers with its certificate, and so leaves its parts for another job."""
        results: dict[int, _Result] = {}
        while numbers := [number for number in range(count) if number not in results]:
            replies = self._launcher.run_parts(replace(bootstrap, trusted=self._trusted), work, numbers)
            for number, reply in zip(numbers, replies, strict=True):
                if reply.problem is not None:
                    raise IncompleteError(
                        f"A job failed on Spark: {reply.problem.rstrip('.')}. The executors' logs have more. Progress "
                        "is saved, and the same command carries on."
                    )
                if isinstance(reply.result, Exception):
                    raise reply.result
                if reply.certificate:
                    self._trust(reply.certificate)
                else:
                    results[number] = reply.result
        return [results[number] for number in range(count)]

    async def close(self) -> None:
        self._closed.set()
        self._wanted.set()  # so that the threads which wait for it end
        if not self._opening:
            return
        self._opening.cancel()
        (server,) = await asyncio.gather(self._opening, return_exceptions=True)
        if not isinstance(server, BaseException):
            server.close()
            await self._end_tasks()

    async def _end_tasks(self) -> None:
        for connection in self.connections:
            connection.close()
        await asyncio.gather(*self.connections.values())
        self._launcher.cancel()

    def _open_once(self) -> asyncio.Task[asyncio.Server]:
        self._opening = self._opening or asyncio.create_task(self._open())
        return self._opening

    async def _open(self) -> asyncio.Server:
        address, name = await in_background(self._launcher.open)  # YARN may queue the application for ever
        self._address = address
        with NamedTemporaryFile(buffering=0) as file:
            file.write(new_identity())
            self._context, certificate = tls_context(Path(file.name), server=True), certificate_in(Path(file.name))
        try:
            server = await asyncio.start_server(self._accept, address, 0, ssl=self._context, backlog=self.count + 100)
        except OSError as error:
            raise IncompleteError(f"Cannot listen for workers on {address}: {error}. Set spark.driver.host.") from None
        port = server.sockets[0].getsockname()[1]
        self._bootstrap = WorkerBootstrap(name, port, certificate, frozenset(), self._modules, ENVIRONMENT, release())
        for _ in range(self.count):
            threading.Thread(target=self._keep_one_running, daemon=True).start()
        return server

    def _keep_one_running(self) -> None:
        while self._wanted.wait() and not self._closed.is_set():
            reply = self._launcher.run(replace(self._bootstrap, trusted=self._trusted))
            if reply.certificate:
                self._trust(reply.certificate)
            elif self._wanted.is_set():
                self._problems.append(str(reply.problem))
                self._closed.wait(_RESTART_SECONDS)

    def _trust(self, certificate: str) -> None:
        with self._trust_lock:
            if digest(certificate) not in self._trusted:
                self._context.load_verify_locations(cadata=certificate)
                self._trusted |= {digest(certificate)}

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """This is called only after the TLS handshake, so the other end is one of our own workers."""
        connection = RpcConnection(reader, writer, self._clock)
        self.connections[connection] = asyncio.create_task(connection.serve())
        self.connections[connection].add_done_callback(lambda _: self.connections.pop(connection))
        self._problems.clear()
        if self._closed.is_set() or not self._wanted.is_set():
            connection.close()
