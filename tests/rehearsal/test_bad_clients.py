"""Whatever one connection sends, or fails to read, the others go on."""

import asyncio
import socket
import ssl
from random import Random

import pytest

from migrate.wire import frames, messages
from migrate.wire.frames import HEADER, Frame, Opcode
from migrate.wire.messages import ErrorCode, ReadRequest
from tests.rehearsal.helpers import connect, error_code, numbered

QUERY = frames.long_string("SELECT * FROM system.local") + b"\0\1\0"
OPTIONS = Frame(4, 0, 1, Opcode.OPTIONS, b"").encode()


@pytest.fixture
def rehearsal(rehearse, caplog):
    """A bystander is connected throughout, and the event loop meets no exception."""
    rehearsal = rehearse(peers=0)
    session = rehearsal.session
    yield rehearsal
    assert session.execute("SELECT key FROM system.local").one().key == "local"
    assert [
        record.exc_text or record.message for record in caplog.get_records("call") if record.name == "asyncio"
    ] == []


def dial(rehearsal):
    tls = ssl.create_default_context(cafile=rehearsal.endpoint.ca)
    return tls.wrap_socket(socket.create_connection(rehearsal.endpoint.hosts[0], 30), server_hostname="localhost")


def test_a_bad_frame_ends_its_connection(rehearsal):
    for data in (
        Frame(4, 0, 1, Opcode.QUERY, QUERY).encode(),
        Frame(6, 0, 1, Opcode.OPTIONS, b"").encode(),
        Frame(4, frames.COMPRESSED, 1, Opcode.STARTUP, b"").encode(),
        HEADER.pack(4, 0, 1, Opcode.QUERY, 2**30),
        HEADER.pack(4, 0, 1, Opcode.STARTUP, 2**20),
        Frame(4, 0, 1, Opcode.STARTUP, frames.string_map({})).encode(),
        Frame(4, 0, 1, Opcode.STARTUP, frames.string_map({"CQL_VERSION": "3.0.0", "COMPRESSION": "lz4"})).encode(),
        b"GET / HTTP/1.1\r\n\r\n",
    ):
        with dial(rehearsal) as link:
            link.sendall(data)
            (reply,) = frames.FrameSplitter().feed(link.makefile("rb").read())
        assert error_code(Frame(*reply)) == ErrorCode.PROTOCOL_ERROR


def test_a_protocol_error_answers_the_request_at_fault(rehearsal):
    async def codes(bad):
        def encode(first):
            return Frame(4, 0, first, Opcode.OPTIONS, b"").encode() + bad + OPTIONS.replace(b"\1", b"\2")

        replies = await (await connect(rehearsal.url)).burst(encode, 3, keep_results=True)
        return [error_code(replies[stream]) for stream in (0, 1)]

    for bad in (
        Frame(4, 0, 1, Opcode.EXECUTE, b"").encode(),
        Frame(4, 0, 1, Opcode.QUERY, QUERY[:-1] + b"\1\0\1").encode(),  # found only when its value is read
        HEADER.pack(4, 0, 1, Opcode.QUERY, 2**30),
    ):
        assert asyncio.run(codes(bad)) == [None, ErrorCode.PROTOCOL_ERROR]


def test_clients_that_stall_or_never_read_are_held_back(rehearsal):
    with socket.create_connection(rehearsal.endpoint.hosts[0], 30), dial(rehearsal) as slow, dial(rehearsal) as deaf:
        slow.sendall(OPTIONS[:5])
        deaf.settimeout(1)
        with pytest.raises(TimeoutError):
            for _ in range(400):  # the replies to all of these would take 200 MB
                deaf.sendall(OPTIONS * 10_000)
        assert rehearsal.session.execute("SELECT key FROM system.local").one().key == "local"
        slow.sendall(OPTIONS[5:])
        assert slow.recv(9)[4] == Opcode.SUPPORTED


def test_damaged_requests_are_answered(rehearsal, create):
    random, table = Random(1), create("k int, c int, v blob, m map<int, frozen<list<varint>>>, PRIMARY KEY (k, c)")
    listed = frames.integer(2) + frames.value(b"1234") + frames.value(b"5678")
    nested = frames.integer(1) + frames.value(b"1234") + frames.value(listed)

    async def run():
        connection, codes = await connect(rehearsal.url), set()

        async def execute(cql, *values, state=None):
            return Opcode.EXECUTE, messages.execute_body(
                await connection.prepare(cql), ReadRequest(values, 9, state), 4
            )

        insert = await connection.prepare(f"INSERT INTO {table} (k, c, v) VALUES (?, ?, ?)")
        member = b"\1" + frames.short_bytes(insert.id) + frames.counted(map(frames.value, numbered(1)[0]))
        state = b"rhs1" + bytes(19) + b"\5"
        requests = [
            await execute(f"INSERT INTO {table} (k, c, m) VALUES (?, ?, ?)", b"1234", b"1234", nested),
            await execute(f"INSERT INTO {table} JSON ?", b'{"k": 1, "c": 2, "m": {"1": [2]}}'),
            await execute(f"SELECT v FROM {table} WHERE k IN ? ORDER BY c DESC LIMIT ?", listed, b"1234", state=state),
            await execute(f"DELETE FROM {table} WHERE k = ? AND c > ?", b"1234", b"1234"),
            (Opcode.BATCH, b"\0" + frames.counted([member]) + b"\0\6\0"),
            (Opcode.QUERY, frames.long_string(f"SELECT c FROM {table} WHERE m[1] = [2] ALLOW FILTERING") + b"\0\1\0"),
            (Opcode.QUERY, QUERY),
        ]
        for opcode, body in requests * 40:
            at = random.randrange(len(body))
            damaged = body[:at] + (random.randbytes(1) + body[at + 1 :] if random.random() < 0.8 else b"")
            codes.add(code := error_code(await connection.request(opcode, damaged)))
            if connection.failure or code == ErrorCode.PROTOCOL_ERROR:
                connection.close()
                connection = await connect(rehearsal.url)
        connection.close()
        return codes

    assert {None, ErrorCode.INVALID, ErrorCode.UNPREPARED, ErrorCode.PROTOCOL_ERROR} <= asyncio.run(run())
