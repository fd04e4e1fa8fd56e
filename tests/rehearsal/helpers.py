"""Shared by the rehearsal target's tests."""

import asyncio
import time

from migrate.cluster.login import Login
from migrate.config.endpoint import Endpoint
from migrate.wire import frames, messages
from migrate.wire.connection import BURST_REQUESTS, Connection
from migrate.wire.frames import Frame, Opcode
from migrate.wire.messages import ReadRequest, RequestError


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "still waiting"
        time.sleep(0.02)
    return value


def table_row(session, keyspace, table):
    cql = "SELECT * FROM system_schema_mcs.tables WHERE keyspace_name = %s AND table_name = %s"
    return session.execute(cql, [keyspace, table]).one()


def change(session, keyspace, table, cql):
    """Run DDL on a table, and wait until it is ACTIVE."""
    session.execute(cql)
    until(lambda: table_row(session, keyspace, table).status == "ACTIVE")


def enabled(setting):
    return f"WITH CUSTOM_PROPERTIES = {{'{setting}': {{'status': 'enabled'}}}}"


async def connect(url, version=4):
    login = Login(Endpoint.parse(url))
    address = login.endpoint.hosts[0]
    return await Connection.open(address, version, login.ssl_context(), address[0], login.authenticator())


def pipeline(url, cql, rows):
    """Execute a statement once for each row of raw values, in bursts on one connection. Gives None or an error code."""

    async def run():
        connection = await connect(url)
        prepared = await connection.prepare(cql)
        bodies = [messages.execute_body(prepared, ReadRequest(row), 4) for row in rows]

        async def burst(part):
            def encode(first):
                return b"".join(Frame(4, 0, first + n, Opcode.EXECUTE, body).encode() for n, body in enumerate(part))

            errors = await connection.burst(encode, len(part), keep_results=False)
            return [error_code(errors[n]) if n in errors else None for n in range(len(part))]

        parts = [bodies[at : at + BURST_REQUESTS] for at in range(0, len(bodies), BURST_REQUESTS)]
        try:
            return [code for codes in await asyncio.gather(*map(burst, parts)) for code in codes]
        finally:
            connection.close()

    return asyncio.run(run())


def error_code(frame):
    try:
        messages.open_reply(frame)
    except RequestError as error:
        return error.code
    return None


def numbered(count, size=1):
    """Rows for the `plain` table, each in a partition of its own."""
    return [(frames.integer(k), frames.integer(0), b"x" * size) for k in range(count)]
