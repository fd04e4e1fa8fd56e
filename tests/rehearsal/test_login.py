import asyncio
import socket
import ssl
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
from cassandra import InvalidRequest
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster, NoHostAvailable
from cassandra_sigv4.auth import SigV4AuthProvider

from migrate.rehearsal.auth import SERVICE_USER, Credentials, Logins, signature
from migrate.rehearsal.replies import RefusalError
from migrate.wire import frames, messages
from migrate.wire.frames import HEADER, Frame, Opcode
from migrate.wire.messages import ErrorCode, Read
from tests.rehearsal.helpers import connect, error_code, numbered, pipeline, until
from tests.support.rehearsal import flaky_proxy, service_session


def test_signature_matches_the_one_from_aws_plugin():
    credentials = Credentials("AKIDEXAMPLE", "dummy-secret")
    signed = signature(credentials, "eu-west-1", "2026-01-02T03:04:05.678Z", "0123456789abcdef0123456789abcdef")
    assert signed == "7eb44592b57b897aa9fc3c3641f4bdc046c4cda660a7cbb14f814a7dbfd096f1"


@pytest.mark.parametrize(("minutes_old", "replayed", "why"), [(16, False, "expired"), (0, True, "Invalid signature")])
def test_old_and_replayed_signatures_are_refused(minutes_old, replayed, why):
    logins = Logins(Credentials(), "us-east-1")
    exchange = logins.exchange()
    next(exchange)
    nonce = exchange.send(b"SigV4\0\0").decode().removeprefix("nonce=")
    stamp = f"{datetime.now(UTC) - timedelta(minutes=minutes_old):%Y-%m-%dT%H:%M:%S}.000Z"
    signed = signature(logins.permanent, "us-east-1", stamp, "0" * 32 if replayed else nonce)
    with pytest.raises(RefusalError, match=why):
        exchange.send(f"signature={signed},access_key=AKIDREHEARSAL,amzdate={stamp}".encode())


def test_driver_with_default_settings_steps_down_and_reads_the_schema(rehearse, create, target):
    table = create(
        "k text, c int, s int STATIC, m map<text, int>, PRIMARY KEY (k, c)", "WITH CLUSTERING ORDER BY (c DESC)"
    )
    rehearsal = rehearse(peers=3)
    host, port = rehearsal.endpoint.hosts[0]
    tls = ssl.create_default_context(cafile=rehearsal.endpoint.ca)
    tls.check_hostname = False  # as AWS's own example has it
    with Cluster([host], port, ssl_context=tls, auth_provider=SigV4AuthProvider(region_name="us-east-1")) as cluster:
        session = cluster.connect()
        assert cluster.protocol_version == 4
        assert cluster.metadata.cluster_name == "Amazon Keyspaces"
        assert cluster.metadata.partitioner == target.session.execute("SELECT partitioner FROM system.local").one()[0]
        hosts = cluster.metadata.all_hosts()
        assert sorted(str(each.endpoint) for each in hosts) == [f"127.0.0.{n}:{port}" for n in (1, 2, 3, 4)]
        assert {(each.datacenter, each.release_version) for each in hosts} == {("us-east-1", "3.11.2")}
        keyspace, name = table.split(".")
        columns = cluster.metadata.keyspaces[keyspace].tables[name].columns
        assert (columns["c"].is_reversed, columns["s"].is_static, columns["m"].cql_type) == (
            True,
            True,
            "map<text, int>",
        )
        with pytest.raises(InvalidRequest):
            session.execute("SELECT * FROM system.peers_v2")
        session.set_keyspace(keyspace)
        assert not session.execute(f"SELECT * FROM {name}").current_rows
    assert rehearsal.stats()["refused"] == []


def log_in(rehearsal, env=None, **options):
    with service_session(rehearsal.url, rehearsal.env | (env or {}), **options) as session:
        return session.execute("SELECT cluster_name FROM system.local").one().cluster_name


def test_only_the_dummy_credentials_log_in(rehearse):
    rehearsal = rehearse(peers=0)
    for wrong in ({"AWS_SECRET_ACCESS_KEY": "x"}, {"AWS_ACCESS_KEY_ID": "x"}, {"AWS_DEFAULT_REGION": "eu-west-1"}):
        with pytest.raises(NoHostAvailable, match="Authentication failure"):
            log_in(rehearsal, wrong)
    assert log_in(rehearsal, auth_provider=PlainTextAuthProvider(SERVICE_USER, "testing")) == "Amazon Keyspaces"
    with pytest.raises(NoHostAvailable, match="incorrect"):
        log_in(rehearsal, auth_provider=PlainTextAuthProvider(SERVICE_USER, "wrong"))


def test_session_tokens_are_checked_and_expire(rehearse):
    rehearsal = rehearse(peers=0)
    fresh = rehearsal.temporary_credentials(300)
    assert log_in(rehearsal, fresh) == "Amazon Keyspaces"
    with pytest.raises(NoHostAvailable, match="is invalid"):
        log_in(rehearsal, fresh | {"AWS_SESSION_TOKEN": "another"})
    with pytest.raises(NoHostAvailable, match="is expired"):
        log_in(rehearsal, rehearsal.temporary_credentials(0))


QUERY = frames.long_string("SELECT * FROM system.local") + b"\0\1\0"


@pytest.mark.parametrize(
    "data",
    [
        Frame(4, 0, 1, Opcode.QUERY, QUERY).encode(),
        Frame(3, 0, 1, Opcode.OPTIONS, b"").encode(),
        Frame(4, frames.COMPRESSED, 1, Opcode.STARTUP, b"").encode(),
        HEADER.pack(4, 0, 1, Opcode.QUERY, 2**30),
        b"GET / HTTP/1.1\r\n\r\n",
    ],
)
def test_a_bad_frame_costs_only_its_own_connection(rehearse, data):
    rehearsal = rehearse(peers=0)
    session = rehearsal.session
    tls = ssl.create_default_context(cafile=rehearsal.endpoint.ca)
    with tls.wrap_socket(
        socket.create_connection(rehearsal.endpoint.hosts[0], 30), server_hostname="localhost"
    ) as link:
        link.sendall(data)
        (reply,) = frames.FrameSplitter().feed(link.makefile("rb").read())
    assert error_code(Frame(*reply)) == ErrorCode.PROTOCOL_ERROR
    assert session.execute("SELECT key FROM system.local").one().key == "local"


def test_damaged_requests_are_answered_without_a_crash(rehearse, plain, caplog):
    rehearsal, random = rehearse(peers=0), Random(1)

    async def run():
        connection, codes = await connect(rehearsal.url), set()
        insert = await connection.prepare(f"INSERT INTO {plain} (k, c, v) VALUES (?, ?, ?)")
        select = await connection.prepare(f"SELECT * FROM {plain} WHERE k IN ?")
        member = b"\1" + frames.short_bytes(insert.id) + frames.counted(map(frames.value, numbered(1)[0]))
        requests = [
            (Opcode.EXECUTE, messages.execute_body(insert, Read(numbered(1)[0]), 4)),
            (Opcode.EXECUTE, messages.execute_body(select, Read([frames.integer(1) + frames.value(b"1234")]), 4)),
            (Opcode.BATCH, b"\1" + frames.counted([member]) + b"\0\6\0"),
            (Opcode.QUERY, QUERY),
        ]
        for opcode, body in requests * 40:
            at = random.randrange(len(body))
            damaged = body[:at] + (random.randbytes(1) + body[at + 1 :] if random.random() < 0.7 else b"")
            codes.add(error_code(await connection.request(opcode, damaged)))
            if connection.failure or ErrorCode.PROTOCOL_ERROR in codes:
                codes.discard(ErrorCode.PROTOCOL_ERROR)
                connection.close()
                connection = await connect(rehearsal.url)
        connection.close()
        return codes

    assert {None, ErrorCode.INVALID, ErrorCode.UNPREPARED} <= asyncio.run(run())
    assert [record for record in caplog.records if record.name == "asyncio"] == []


def test_idle_connections_are_cut(rehearse):
    async def run():
        connection = await connect(rehearse(idle_seconds=1).url)
        await asyncio.to_thread(until, lambda: connection.failure)
        return connection.failure

    assert asyncio.run(run())


def test_recovers_once_the_backend_is_back(rehearse, target, plain):
    insert = f"INSERT INTO {plain} (k, c, v) VALUES (?, ?, ?)"
    with flaky_proxy(target) as backend:
        rehearsal = rehearse(backend)
        assert pipeline(rehearsal.url, insert, numbered(1)) == [None]
    with pytest.raises(messages.RequestError) as down:
        pipeline(rehearsal.url, insert, numbered(1))
    assert down.value.code == ErrorCode.SERVER_ERROR
    with flaky_proxy(target, port=backend.port):
        assert pipeline(rehearsal.url, insert, numbered(2)) == [None, None]
