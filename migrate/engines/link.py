"""Calls in both directions between the coordinator and one worker.

Messages are pickles, so a link may only run over a socket that nothing else can reach.
"""

from __future__ import annotations

import asyncio
import pickle
import socket
import traceback
from itertools import count
from typing import Any

from migrate.errors import IncompleteError, MigrateError


class LinkLostError(IncompleteError):
    """The process at the other end is gone."""


class Link:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.handler: object = None
        self._reader = reader
        self._writer = writer
        self._ids = count()
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._serving: set[asyncio.Task[None]] = set()
        self._lost: LinkLostError | None = None

    @classmethod
    async def over(cls, connection: socket.socket) -> Link:
        return cls(*await asyncio.open_unix_connection(sock=connection))

    async def call(self, method: str, *args: object) -> Any:
        """Run a coroutine method of the other side's handler."""
        if self._lost:
            raise self._lost
        id = next(self._ids)
        answer = self._calls[id] = asyncio.get_running_loop().create_future()
        self._send(id, method, args)
        return await answer

    async def serve(self) -> None:
        """Answer calls, and deliver the answers to ours, until the other side goes away."""
        try:
            while True:
                size = int.from_bytes(await self._reader.readexactly(4))
                id, method, payload = pickle.loads(await self._reader.readexactly(size))
                if method:
                    task = asyncio.create_task(self._answer(id, getattr(self.handler, method)(*payload)))
                    self._serving.add(task)
                    task.add_done_callback(self._serving.discard)
                elif not (answer := self._calls.pop(id)).done():
                    (answer.set_exception if isinstance(payload, Exception) else answer.set_result)(payload)
        except (asyncio.IncompleteReadError, ConnectionError):
            self._lost = LinkLostError("A worker process died.")
            for answer in self._calls.values():
                if not answer.done():
                    answer.set_exception(self._lost)
        finally:
            self.close()

    def close(self) -> None:
        self._writer.close()
        for task in self._serving:
            task.cancel()

    async def _answer(self, id: int, call: Any) -> None:
        try:
            result = await call
        except Exception as error:
            result = portable(error)
        self._send(id, None, result)

    def _send(self, *message: object) -> None:
        if not self._writer.is_closing():
            data = pickle.dumps(message)
            self._writer.write(len(data).to_bytes(4) + data)


def portable(error: Exception) -> Exception:
    """An exception that survives pickling. An unexpected one keeps its traceback as a note."""
    if isinstance(error, MigrateError):
        return error
    unexpected = RuntimeError(f"{type(error).__name__}: {error}")
    unexpected.add_note("".join(traceback.format_exception(error)))
    return unexpected
