import asyncio
import math
import pickle
import socket
import ssl
import time
import uuid
from contextlib import closing
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import AsyncMock, Mock

import pytest
import trustme
from cassandra.auth import PlainTextAuthProvider
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, load_pem_private_key, pkcs12
from cryptography.x509 import load_pem_x509_certificate

from migrate.cluster import channel, session
from migrate.cluster.activity import read_activity, written_tables
from migrate.cluster.channel import RefusedError
from migrate.cluster.health import Status, connection_checks
from migrate.cluster.inventory import inventory
from migrate.cluster.pool import ConnectionPool
from migrate.cluster.retry import UnreadableRowsError
from migrate.cluster.ring import TokenRange
from migrate.cluster.truncation import truncations
from migrate.config.endpoint import Endpoint
from migrate.engines.api import Worker
from migrate.engines.protocol import WorkerConfig
from migrate.errors import IncompleteError, InputError
from migrate.load.read.reader import TableReader
from migrate.load.read.scanner import Scanner
from migrate.load.read.walk import walk_keys, walk_partition
from migrate.load.side import TableSide
from migrate.rehearsal.local import NodeSpec, local_node
from migrate.state.units import Cursor
from migrate.wire.messages import ReadRequest
from tests.support.future import integers_as_of
from tests.support.nodes import Cassandra, driver_session, started
from tests.support.sessions import connect, dead_port, serving
from tests.support.trips import Trip, pick


@pytest.fixture(scope="module")
def secured():
    """It also has guardrails, which bind only users other than `cassandra`, and gives up at 50 tombstones."""
    limits = {"page_size_fail_threshold": 4000, "tombstone_warn_threshold": 50, "tombstone_failure_threshold": 50}
    limits |= {"allow_filtering_enabled": False}
    cheap_logins = ("-Dcassandra.auth_bcrypt_gensalt_log2_rounds=4",)
    spec = NodeSpec(password=True, tls=True, client_certificates=True, yaml=limits, java_flags=cheap_logins)
    with started(local_node(spec)) as node:
        yield node


@pytest.fixture
def secured_trip(secured, cli, target, keyspace_name, monkeypatch):
    context = ssl.create_default_context(cafile=secured.certificates.ca)
    context.load_cert_chain(secured.certificates.cert, secured.certificates.key)
    monkeypatch.setenv("KEYSPACES_MIGRATE_SOURCE_PASSWORD", "cassandra")
    login = PlainTextAuthProvider("cassandra", "cassandra")
    with driver_session(secured, ssl_context=context, auth_provider=login, max_schema_agreement_wait=0) as driver:
        trip = Trip(cli, Cassandra(secured.host, secured.port, driver), target, keyspace_name)
        trip.source.create_keyspace(keyspace_name)
        trip.playbook(source=secured.url, workers=1)
        yield trip


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(session, "CONNECT_SECONDS", 0)


@pytest.mark.parametrize(
    ("node", "release", "partitioner"),
    [("source", (5, 0), "Murmur3"), ("source41", (4, 1), "Murmur3"), ("source311", (3, 11), "Random")],
)
def test_site(request, node, release, partitioner):
    node = request.getfixturevalue(node)
    with connect(node.url) as connected:
        cluster_info = pickle.loads(pickle.dumps(connected.cluster_info))
    assert (cluster_info.nodes, cluster_info.release[:2], cluster_info.protocol) == (
        ((node.host, node.port),),
        release,
        4,
    )
    assert (cluster_info.partitioner, cluster_info.data_center) == (
        f"org.apache.cassandra.dht.{partitioner}Partitioner",
        "datacenter1",
    )


def test_query_reads_every_page_and_keeps_parameters_as_text(source, keyspace, monkeypatch):
    monkeypatch.setattr(channel, "_PAGE_ROWS", 2)
    source.session.execute(f"CREATE TABLE {keyspace}.t (k text, c int, PRIMARY KEY (k, c))")
    for c in range(5):
        source.session.execute(f"INSERT INTO {keyspace}.t (k, c) VALUES (%s, %s)", ["it's %s", c])
    with connect(source.url) as connected:
        assert connected.query(f"SELECT c FROM {keyspace}.t WHERE k = %s", ["it's %s"]) == [{"c": c} for c in range(5)]
        with pytest.raises(RefusedError, match=r"(?s)The source answered: .*nope"):
            connected.query(f"SELECT * FROM {keyspace}.nope")


def test_a_lost_connection_repeats_a_read_but_not_a_write(source, keyspace):
    source.session.execute(f"CREATE TABLE {keyspace}.t (k int PRIMARY KEY, n counter)")
    with connect(source.url) as connected:
        connected._channel._socket.shutdown(socket.SHUT_WR)
        connected._channel.is_stale = lambda: False  # as if it broke while the statement was on its way
        with pytest.raises(IncompleteError, match=r"Cannot reach the source .* closed the connection"):
            connected.query(f"UPDATE {keyspace}.t SET n = n + 1 WHERE k = 1")
        assert connected.query(f"SELECT * FROM {keyspace}.t") == []
        connected._channel._socket.shutdown(socket.SHUT_WR)
        connected._channel.is_stale = lambda: False
        assert connected.query(f"SELECT * FROM {keyspace}.t") == []
        connected._channel._socket.shutdown(socket.SHUT_RDWR)  # a connection that was lost while idle holds nothing up
        connected.query(f"UPDATE {keyspace}.t SET n = n + 1 WHERE k = 1")
        assert connected.query(f"SELECT n FROM {keyspace}.t") == [{"n": 1}]


def test_a_dead_contact_point_is_passed_over(source):
    with dead_port() as port, connect(f"cassandra://127.0.0.1:{port},{source.host}:{source.port}") as connected:
        assert connected.cluster_info.nodes == ((source.host, source.port),)


def test_a_contact_point_of_another_cluster_is_never_used(source, target):
    with connect(f"{source.url},{target.host}:{target.port}") as connected:
        assert connected.cluster_info.nodes == ((source.host, source.port),)


@pytest.mark.parametrize(("silent", "message"), [(False, "connection was refused"), (True, "did not answer in time")])
def test_a_port_with_no_cluster(impatient, silent, message):
    with dead_port(silent) as port, pytest.raises(IncompleteError, match=f"source at 127.0.0.1:{port}: .*{message}"):
        connect(f"cassandra://127.0.0.1:{port}")


def test_another_protocol():
    def handle(client):
        client.recv(1024)
        client.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with serving(handle) as port, pytest.raises(IncompleteError, match="its answer is not CQL"):
        connect(f"cassandra://127.0.0.1:{port}")


def test_tls_against_plaintext(source, impatient):
    with pytest.raises(IncompleteError, match=r"TLS handshake failed.*Check that this port speaks TLS"):
        connect(f"{source.url}?tls=true")


def test_password_tls_and_a_client_certificate(secured):
    with connect(secured.url, "cassandra") as connected:
        assert connected.cluster_info.nodes == ((secured.host, secured.port),)
        statuses = {check.name: check.status for check in connection_checks(connected, 30)}
    assert statuses == dict.fromkeys(["tls", "login", "nodes", "schema agreement", "clock"], Status.OK)


@pytest.mark.parametrize(("role", "written"), [("plain", None), ("granted", {})])
def test_write_counts_need_a_grant_and_truncations_do_not(secured, role, written):
    with connect(secured.url, "cassandra") as admin:
        admin.query(f"CREATE ROLE {role} WITH LOGIN = true AND PASSWORD = 'secret'")
        if role == "granted":
            admin.query("GRANT SELECT ON KEYSPACE system_views TO granted")
    with connect(str(replace(Endpoint.parse(secured.url), user=role)), "secret") as connected:
        activity = read_activity(connected, "system_traces")
        assert truncations(connected)
    assert (written_tables(activity, activity), activity.unreachable) == (written, [])


def test_cqlshrc_gives_the_password_with_its_certificates(secured, cli):
    files = Endpoint.parse(secured.url)
    (cli.folder / ".cassandra").mkdir()
    (cli.folder / ".cassandra" / "cqlshrc").write_text(
        "[authentication]\nusername = cassandra\npassword = cassandra\n[connection]\nssl = true\n"
        f"[ssl]\ncertfile = {files.ca}\nusercert = {files.cert}\nuserkey = {files.key}\n"
    )
    url = f"cassandra://cassandra@{secured.host}:{secured.port}"
    result = cli("sample", "--source", url, "--keyspace", "absent", env={"HOME": cli.folder})
    assert result.code == 2 and "no keyspace absent" in result.stderr  # which only a client that logged in can learn


def test_a_url_that_is_only_a_host_gets_the_rest_from_cqlshs_files(secured, tmp_path, monkeypatch):
    """As for `cqlsh --ssl HOST`, with the client's key in a key store."""
    files, folder = secured.certificates, tmp_path / ".cassandra"
    key, certificate = (
        load_pem_private_key(files.key.read_bytes(), None),
        load_pem_x509_certificate(files.cert.read_bytes()),
    )
    folder.mkdir()
    (folder / "me.p12").write_bytes(
        pkcs12.serialize_key_and_certificates(b"me", key, certificate, None, BestAvailableEncryption(b"hunter"))
    )
    (folder / "credentials").write_text("[plain_text_auth]\nusername = cassandra\npassword = cassandra\n")
    (folder / "cqlshrc").write_text(f"[ssl]\ncertfile = {files.ca}\nusercert = ~/.cassandra/me.p12\n")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KEYSPACES_MIGRATE_SOURCE_KEY_PASSWORD", "hunter")
    with connect(f"cassandra://{secured.host}:{secured.port}") as connected:
        assert {"role": "cassandra"} in connected.query("SELECT role FROM system_auth.roles")


def test_a_wrong_password_ends_with_one_message(secured, cli):
    flags = ["--source", secured.url, "--target", secured.url, "--keyspace", "shop"]
    result = cli("create", *flags, env={"KEYSPACES_MIGRATE_SOURCE_PASSWORD": "hunter"})
    assert (result.code, len(result.stderr.splitlines())) == (3, 1)
    assert "refused the login" in result.stderr
    assert "hunter" not in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"user": None}, "needs a login"),
        ({"tls": False, "ca": None, "cert": None, "key": None}, "expects TLS"),
        ({"cert": None, "key": None}, "client certificate"),
        ({"ca": None}, "not trusted"),
    ],
)
def test_what_a_secured_node_lacks_is_named(secured, impatient, change, message):
    with pytest.raises(IncompleteError, match=message):
        connect(str(replace(Endpoint.parse(secured.url), **change)), "cassandra")


def test_a_wrong_ca(secured, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    with pytest.raises(IncompleteError, match="not trusted"):
        connect(str(replace(Endpoint.parse(secured.url), ca=tmp_path / "ca.pem")), "cassandra")


def test_an_ordinary_user_works_within_the_guardrails(secured, secured_trip):
    trip = secured_trip
    trip.given(f"""
        CREATE ROLE guarded WITH LOGIN = true AND PASSWORD = 'cassandra';
        GRANT SELECT ON KEYSPACE {trip.keyspace} TO guarded;
        CREATE TABLE ks.t (k int, c int, v int, PRIMARY KEY (k, c))""")
    since = time.time()
    trip.given("INSERT INTO ks.t (k, c) VALUES (1, 1) USING TTL 9000; INSERT INTO ks.t (k, c) VALUES (1, 2)")
    url = str(replace(Endpoint.parse(secured.url), user="guarded"))
    trip.playbook(source=url)
    assert pick(trip.migrate()["t"], "rows_written", "rows_with_unknown_expiry") == (2, 0)
    select = f"SELECT c FROM {trip.keyspace}.t"
    assert [integers_as_of(trip.backend, select, int(since) + later) for later in (8990, 9060)] == [[1, 2], [2]]

    async def largest_page(cluster_info):
        with closing(ConnectionPool(cluster_info, 0)) as pool:
            return await pool.read(select, ReadRequest(page_size=5000))

    with connect(url, "cassandra") as connected:
        assert asyncio.run(largest_page(connected.cluster_info)).count == 2
        with pytest.raises(RefusedError, match="ALLOW FILTERING"):
            connected.query(f"{select} WHERE v = 1 ALLOW FILTERING")


def test_tombstones_hold_back_only_what_cannot_be_read_at_all(secured_trip):
    trip = secured_trip
    trip.given("""
        CREATE TABLE ks.nested (k int, a text, b smallint, s int static, v int, PRIMARY KEY (k, a, b))
            WITH CLUSTERING ORDER BY (a DESC, b ASC);
        CREATE TABLE ks.expired (k int PRIMARY KEY, v int);
        CREATE TABLE ks.stuck (k int, c tinyint, tags set<int>, PRIMARY KEY (k, c))""")
    live = [(k, "x", 0) for k in range(2, 20)] + [(1, a, b) for a in ("é", "m", "a") for b in (-9, 130, 999)]
    trip.fill("INSERT INTO ks.nested (k, a, b, s, v) VALUES (?, ?, ?, 7, 1)", live)
    dead = [(a, b) for a in ("ü", "m") for b in range(70)]  # at the partition's start, and between two of its rows
    trip.fill("DELETE FROM ks.nested WHERE k = 1 AND a = ? AND b = ?", dead)
    trip.fill("INSERT INTO ks.expired (k, v) VALUES (?, 1) USING TTL 1", [(k,) for k in range(3, 400)])
    trip.fill("INSERT INTO ks.expired (k, v) VALUES (?, 1)", [(k,) for k in range(3)])
    rows = [(k, c) for k in range(20) for c in range(3)]
    trip.fill("UPDATE ks.stuck SET tags = tags + {-1} WHERE k = ? AND c = ?", rows)
    trip.fill("UPDATE ks.stuck SET tags = tags - ? WHERE k = 5 AND c = 1", [(set(range(60)),)])
    time.sleep(1)
    copied = trip.migrate(code=3)
    assert [pick(copied[name], "complete", "rows_written") for name in ("nested", "expired")] == [(True, 27), (True, 3)]
    assert trip.rows(trip.backend, "SELECT * FROM ks.nested") == sorted(((*key, 7, 1) for key in live), key=repr)
    assert set(trip.rows(trip.backend, "SELECT k, c FROM ks.stuck")) == set(rows) - {(5, 1)}
    (error,) = copied["stuck"]["errors"]
    assert "the rows with k = 5 AND c = 1:" in error and "gc_grace_seconds" in error

    trip.given("DELETE FROM ks.stuck WHERE k = 5 AND c = 1")
    assert pick(trip("copy")["stuck"], "complete", "rows_written") == (True, 59)
    trip.on(trip.backend, "UPDATE ks.nested SET s = 8 WHERE k = 1")  # statics that only a read by key can confirm
    checked = trip("verify", "--repair", "--table", "nested", "--table", "stuck")
    assert (checked["nested"]["repaired"], checked["stuck"]["source_rows"]) == (1, 59)
    assert trip.on(trip.backend, "SELECT DISTINCT s FROM ks.nested WHERE k = 1") == [(7,)]


def test_a_queue_is_read_from_a_cursor_and_by_slice_and_lone_statics_are_named(secured, secured_trip):
    trip = secured_trip
    trip.given(
        "CREATE TABLE ks.t (k int, c tinyint, s int static, PRIMARY KEY (k, c)) WITH CLUSTERING ORDER BY (c DESC)"
    )
    trip.fill("INSERT INTO ks.t (k, c) VALUES (1, ?)", [(c,) for c in (60, -1, -100)])
    dead = [(1, c) for c in (*range(61, 120), *range(-99, -40))] + [(2, c) for c in range(60)]
    trip.fill("DELETE FROM ks.t WHERE k = ? AND c = ?", dead)
    trip.given("INSERT INTO ks.t (k, s) VALUES (2, 7)")
    with connect(secured.url, "cassandra") as connected:
        table = inventory(connected, trip.keyspace).keyspaces[trip.keyspace].tables["t"]
        side = TableSide(connected.cluster_info, table, is_source=True)
    ((token,),) = trip.given("SELECT token(k) FROM ks.t WHERE k = 1 AND c = 60")

    async def clustering(pages):
        return [
            c for page in [each async for each in pages] if page.cells for c in page.cells[:, 1].integers().tolist()
        ]

    async def scenario():
        coordinator = SimpleNamespace(call=AsyncMock(return_value=math.inf), notify=Mock())
        with closing(Worker(coordinator, WorkerConfig(None, 60))) as worker:
            reader, one = TableReader(worker, side), (1).to_bytes(4)
            resumed = Scanner(reader).pages(TokenRange(token - 1, token + 1), Cursor(token, (one, bytes([60]))))
            assert await clustering(resumed) == [-1, -100]
            assert await clustering(walk_keys(reader, (one,), [("<=", b"\xff"), (">=", bytes([156]))])) == [-1, -100]
            with pytest.raises(UnreadableRowsError, match="static columns of the partition with k = 2"):
                await clustering(walk_partition(reader, ((2).to_bytes(4),)))

    asyncio.run(scenario())


@pytest.fixture
def add_peer(secured):
    """Makes the node list a peer that nothing answers for."""
    with dead_port() as port, connect(secured.url, "cassandra") as admin:
        yield lambda data_center: admin.query(
            "INSERT INTO system.peers_v2 (peer, peer_port, native_address, native_port, data_center, host_id) "
            "VALUES ('127.0.0.1', 1, '127.0.0.1', %s, %s, %s)",
            [port, data_center, uuid.uuid4()],
        )
        admin.query("DELETE FROM system.peers_v2 WHERE peer = '127.0.0.1' AND peer_port = 1")


def test_an_unreachable_peer_leaves_the_contact_point(secured, add_peer):
    add_peer("datacenter1")
    with connect(secured.url, "cassandra") as connected:
        assert connected.cluster_info.nodes == ((secured.host, secured.port),)
        checks = {check.name: check for check in connection_checks(connected, 30)}
    assert checks["nodes"].detail.startswith("1 of 2 in datacenter1 answer")
    assert checks["nodes"].status is checks["schema agreement"].status is Status.WARNING


def test_several_data_centres_need_a_choice(secured, add_peer):
    add_peer("west")
    with pytest.raises(InputError, match="several data centres: datacenter1, west"):
        connect(secured.url, "cassandra")
    with pytest.raises(InputError, match=r"no data centre West\. Did you mean west"):
        connect(f"{secured.url}&dc=West", "cassandra")
    with pytest.raises(IncompleteError, match="No node of the source's data centre west answers"):
        connect(f"{secured.url}&dc=west", "cassandra")
    with connect(f"{secured.url}&dc=datacenter1", "cassandra") as connected:
        assert connected.query("SELECT data_center FROM system.local") == [{"data_center": "datacenter1"}]
