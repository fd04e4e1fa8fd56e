"""The program of a worker on another machine. Its task sends it a `WorkerBootstrap` and the path of a key on stdin."""

import asyncio
import os
import pickle
import socket
import sys
from pathlib import Path

import uvloop

from migrate.engines.local import load_jobs
from migrate.engines.remote.task import WorkerBootstrap
from migrate.engines.remote.tls import tls_context
from migrate.engines.rpc import RpcConnection
from migrate.engines.worker import exit_after, serve

_CONNECT_SECONDS = 20
_KEEPALIVE_SECONDS = 30


def main() -> None:
    bootstrap, identity = pickle.load(sys.stdin.buffer)
    load_jobs(bootstrap.modules)
    uvloop.run(_connect_and_serve(bootstrap, identity))


async def _connect_and_serve(bootstrap: WorkerBootstrap, identity: Path) -> None:
    asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 0)  # stdin becomes readable when the task ends
    context = tls_context(identity, server=False)
    context.load_verify_locations(cadata=bootstrap.certificate)
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            reader, writer = await asyncio.open_connection(bootstrap.host, bootstrap.port, ssl=context)
    except OSError as error:
        cause = str(error) or "no answer"
        print(f"a worker cannot reach the driver at {bootstrap.host}:{bootstrap.port}: {cause}", file=sys.stderr)
        return
    _keep_alive(writer.get_extra_info("socket"))
    await exit_after(serve(RpcConnection(reader, writer)))


def _keep_alive(connection: socket.socket) -> None:
    """Turn on TCP keep-alive, because the connection is silent between passes, which can be for hours.

    A firewall would drop it, and this worker would then wait for ever, while occupying the place of a useful one.
    """
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name in ("TCP_KEEPIDLE", "TCP_KEEPALIVE", "TCP_KEEPINTVL"):  # macOS has the second in place of the first
        if hasattr(socket, name):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), _KEEPALIVE_SECONDS)
