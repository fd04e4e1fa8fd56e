"""Astra, DSE and another AWS account, each through a stand-in in front of a real node."""

import socket
import zipfile
from random import Random

import pytest
from cassandra.auth import PlainTextAuthProvider
from cassandra.cluster import Cluster

from migrate.config.bundle import read_bundle
from migrate.config.endpoint import Endpoint
from migrate.errors import IncompleteError, InputError
from migrate.wire.frames import HEADER, Frame, Opcode, integer, string, value
from tests.support.astra import astra_bundle
from tests.support.nodes import Cassandra, driver_session
from tests.support.relay import Relay
from tests.support.sessions import connect, serving


def one_row(trip):
    trip.given("CREATE TABLE ks.t (k int PRIMARY KEY, v text); INSERT INTO ks.t (k, v) VALUES (1, 'one')")


@pytest.mark.filterwarnings("ignore:ssl.PROTOCOL_TLS is deprecated")  # by the driver
def test_a_secure_connect_bundle_that_the_driver_also_takes(trip):
    one_row(trip)
    host_id, bundle = str(trip.given("SELECT host_id FROM system.local")[0][0]), trip.cli.folder / "astra.zip"
    with astra_bundle(bundle, {host_id: (trip.source.host, trip.source.port)}):
        with Cluster(
            cloud={"secure_connect_bundle": bundle},
            protocol_version=4,
            schema_metadata_enabled=False,
            connect_timeout=30,
            control_connection_timeout=30,
        ) as driver:
            assert driver.connect().execute(f"SELECT v FROM {trip.keyspace}.t", timeout=60).one() == ("one",)
        trip.playbook(source="cassandra://?bundle=astra.zip", workers=1)
        trip.migrate()
        trip.assert_same("t")
        with connect(f"cassandra://127.0.0.1:{read_bundle(bundle).cql_port}?ca={bundle}") as session:
            assert session.members[0].host_id == host_id
        with pytest.raises(IncompleteError, match=r"metadata service .* is not for other\.test"):
            connect(f"cassandra://?bundle={bundle}&server_name=other.test")


def test_a_damaged_bundle_is_read_or_clearly_refused(tmp_path):
    path, random = tmp_path / "astra.zip", Random(0)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as bundle:
        for name, text in {
            "config.json": '{"host": "db.test", "port": 29080}',
            "ca.crt": "a",
            "cert": "b",
            "key": "c",
        }.items():
            bundle.writestr(f"repacked/{name}", text)
    assert Endpoint.parse(f"cassandra://token@?bundle={path}").hosts == (("db.test", 29080),)
    whole, refusals = path.read_bytes(), 0
    for _ in range(300):
        at = random.randrange(len(whole))
        path.write_bytes(whole[:at] + random.randbytes(2) + whole[at + 2 :])
        try:
            assert read_bundle(path).address == ("db.test", 29080)
        except InputError as error:
            refusals += str(path) in str(error)
    assert refusals > 50


class DseLogin(Relay):
    """Takes only the exchange that DseAuthenticator does: the name of a mechanism, and then the password."""

    def greet(self, client, node):
        def receive(link):
            version, flags, stream, opcode, length = HEADER.unpack(_exactly(link, HEADER.size))
            return Frame(version, flags, stream, opcode, _exactly(link, length))

        def answer(request, opcode, body):
            client.sendall(Frame(0x80 | request.version, 0, request.stream, opcode, body).encode())

        while True:
            node.sendall((request := receive(client)).encode())
            if (reply := receive(node)).opcode == Opcode.READY:
                break
            client.sendall(reply.encode())
        answer(request, Opcode.AUTHENTICATE, string("com.datastax.bdp.cassandra.auth.DseAuthenticator"))
        steps = (b"PLAIN", Opcode.AUTH_CHALLENGE, b"PLAIN-START"), (b"\0reader\0hunter", Opcode.AUTH_SUCCESS, None)
        for expected, opcode, token in steps:
            if (request := receive(client)).body != value(expected):
                answer(request, Opcode.ERROR, integer(0x0100) + string("Failed to login. Please re-try."))
                raise ConnectionAbortedError
            answer(request, opcode, value(token))


def _exactly(link, size):
    if len(data := link.recv(size, socket.MSG_WAITALL) if size else b"") < size:
        raise ConnectionResetError
    return data


def test_dses_password_handshake(source):
    with serving(DseLogin(source).handle) as port:
        login = PlainTextAuthProvider("reader", "hunter")
        with driver_session(Cassandra("127.0.0.1", port, None), auth_provider=login) as driver:
            (host_id,) = driver.execute("SELECT host_id FROM system.local").one()
        with connect(f"cassandra://reader@127.0.0.1:{port}", "hunter") as session:
            assert session.members[0].host_id == str(host_id)
        with pytest.raises(IncompleteError, match="refused the login"):
            connect(f"cassandra://reader@127.0.0.1:{port}", "wrong")


def test_keyspaces_to_keyspaces_with_a_profile_for_each_account(trip, rehearse):
    old, new = rehearse(backend=trip.source), rehearse()
    one_row(trip)
    profiles = []
    for name, account in {"old": old, "new": new, "old_again": old}.items():
        keys = account.temporary_credentials(900)  # which only that account knows
        profiles += [f"[{name}]", *(f"{key} = {keys[key]}" for key in keys if "REGION" not in key)]
    (trip.cli.folder / "credentials").write_text("\n".join(profiles))
    env = {
        "AWS_SHARED_CREDENTIALS_FILE": trip.cli.folder / "credentials",
        "AWS_ACCESS_KEY_ID": None,
        "AWS_SECRET_ACCESS_KEY": None,
    }
    trip.playbook(
        source=f"{old.url}&profile=old", target=f"{new.url}&profile=new", steps=["create", "copy", "verify"], workers=1
    )
    trip("run", env=env)
    trip.assert_same("t")
    same = trip.cli("create", "trip.yaml", "--target", f"{old.url}&profile=old_again", "--dir", "other", env=env)
    assert same.code == 2 and "source" in same.stderr
