"""Certificates as people make them, and the files in which they keep them."""

import asyncio
import shlex
import ssl
from contextlib import closing, contextmanager, suppress
from datetime import UTC, datetime, timedelta
from random import Random

import pytest
import uvloop
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    BestAvailableEncryption,
    Encoding,
    NoEncryption,
    PrivateFormat,
    pkcs7,
    pkcs12,
)

from migrate.cluster.certificates import CertificateAuthority, CertifiedKey
from migrate.cluster.channel import Channel, UnreachableError
from migrate.cluster.login import find_login
from migrate.config.endpoint import Endpoint
from migrate.errors import InputError
from migrate.wire.connection import Connection
from migrate.wire.messages import RequestError
from tests.support.sessions import serving

READY = bytes.fromhex("840000000200000000")
LOCKED = BestAvailableEncryption(b"hunter")
AUTHORITY = CertificateAuthority()
CLIENT = AUTHORITY.issue_client()


def as_keytool_makes_it(issuer=None):
    """A person as the common name, and no other name."""
    key, name, now = (
        ec.generate_private_key(ec.SECP256R1()),
        x509.Name.from_rfc4514_string("CN=Ada Lovelace"),
        datetime.now(UTC),
    )
    builder = x509.CertificateBuilder(
        issuer.certificate.subject if issuer else name,
        name,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(1),
        now + timedelta(90),
    ).add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    return CertifiedKey(key, builder.sign(issuer.key if issuer else key, hashes.SHA256()))


@contextmanager
def node_with(certified, client_certificates=False):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    certified.load_into(context)
    if client_certificates:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(cadata=AUTHORITY.root.certificate_pem.decode())

    def handle(plain):
        with suppress(OSError), context.wrap_socket(plain, server_side=True) as secure:
            secure.recv(1024)
            secure.sendall(READY)

    with serving(handle) as port:
        yield port


def refusal(certified, query, folder, listed="127.0.0.1", **options):
    """Why the node is refused, or None. Connections for rows, on either event loop, must agree with the session's."""
    with node_with(certified, **options) as port:
        login = find_login(Endpoint.parse(f"cassandra://127.0.0.1:{port}?{query}", folder), "source")
        route, why = login.route((listed, port)), None
        assert route.address == ("127.0.0.1", port)
        try:
            Channel(login, "source", (listed, port), 30).close()
        except UnreachableError as error:
            why = str(error)

        async def opens():
            with (
                suppress(RequestError),
                closing(await Connection.open(route.address, 4, login.ssl_context(), route.server_hostname)),
            ):
                return True
            return False

        assert asyncio.run(opens()) == uvloop.run(opens()) == (why is None)
    return why


def test_a_nodes_own_certificate_is_a_pin_and_vouches_for_no_other(tmp_path):
    first, second, stranger = (as_keytool_makes_it() for _ in range(3))
    signed = as_keytool_makes_it(AUTHORITY.root)
    (tmp_path / "nodes.pem").write_bytes(first.certificate_pem + second.certificate_pem + signed.certificate_pem)
    assert [refusal(each, "ca=nodes.pem", tmp_path) for each in (first, second, signed)] == [None] * 3
    for other in (stranger, as_keytool_makes_it(first), AUTHORITY.issue_server("127.0.0.1")):
        assert "not trusted" in refusal(other, "ca=nodes.pem", tmp_path)


def test_server_name_says_what_to_expect_and_a_refusal_lists_the_names(tmp_path):
    (tmp_path / "ca.pem").write_bytes(AUTHORITY.root.certificate_pem)
    forwarded, person = (
        AUTHORITY.issue_server("cass-1.test", "*.pods.test", "127.0.0.7"),
        as_keytool_makes_it(AUTHORITY.root),
    )
    assert "not for 127.0.0.1, and carries 'cass-1.test', '*.pods.test'" in refusal(forwarded, "ca=ca.pem", tmp_path)
    for option in ("Cass-1.test", "a.pods.test", "cass-2.test,127.0.0.7"):
        assert refusal(forwarded, f"ca=ca.pem&server_name={option}", tmp_path) is None
    for option in ("cass-2.test", "pods.test", "a.b.pods.test"):
        assert f"not for {option}" in refusal(forwarded, f"ca=ca.pem&server_name={option}", tmp_path)
    assert refusal(forwarded, "ca=ca.pem&address_map=127.0.0.7=127.0.0.1", tmp_path, listed="127.0.0.7") is None
    assert "carries 'Ada Lovelace'" in refusal(person, "ca=ca.pem", tmp_path)
    assert refusal(person, "ca=ca.pem&server_name=Ada%20Lovelace", tmp_path) is None
    assert "not trusted" in refusal(as_keytool_makes_it(), "ca=ca.pem&server_name=Ada%20Lovelace", tmp_path)


ROOT = AUTHORITY.root
FILES = {
    "ca.pem": ROOT.certificate_pem,
    "windows.pem": f"Bag Attributes: é\n{ROOT.certificate_pem.decode()}".replace("\n", " \r\n\r\n").encode("utf-16"),
    "ca.der": ROOT.certificate.public_bytes(Encoding.DER),
    "ca.p7b": pkcs7.serialize_certificates([ROOT.certificate], Encoding.DER),
    "truststore.jks": pkcs12.serialize_java_truststore([pkcs12.PKCS12Certificate(ROOT.certificate, b"ca")], LOCKED),
    "client.p12": pkcs12.serialize_key_and_certificates(
        b"me", CLIENT.key, CLIENT.certificate, [ROOT.certificate], LOCKED
    ),
    "both.pem": b"\xef\xbb\xbf" + ROOT.certificate_pem + CLIENT.certificate_pem + CLIENT.key_pem,
    "client.der": CLIENT.certificate.public_bytes(Encoding.DER),
    "key.der": CLIENT.key.private_bytes(Encoding.DER, PrivateFormat.PKCS8, NoEncryption()),
    "locked.key": CLIENT.key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, LOCKED),
    "old.key": CLIENT.key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, LOCKED),
    "other.key": ROOT.key_pem,
    "my store.jks": bytes.fromhex("feedfeed0000000200000000"),
}


@pytest.fixture
def files(tmp_path, monkeypatch):
    for name, data in FILES.items():
        (tmp_path / name).write_bytes(data)
    for kind in ("CA", "KEY"):
        monkeypatch.setenv(f"KEYSPACES_MIGRATE_SOURCE_{kind}_PASSWORD", "hunter")
    return tmp_path


@pytest.mark.parametrize(
    "query",
    [
        "ca=windows.pem&cert=both.pem",
        "ca=ca.der&cert=client.der&key=key.der",
        "ca=ca.p7b&cert=client.der&key=locked.key",
        "ca=ca.pem&cert=client.der&key=old.key",
        "ca=truststore.jks&cert=client.p12",
    ],
)
def test_each_form_of_file(files, query):
    assert refusal(AUTHORITY.issue_server("127.0.0.1"), query, files, client_certificates=True) is None


def test_a_file_that_cannot_be_used_is_named_with_its_remedy(files, monkeypatch):
    def problem(query, prompt=None):
        with pytest.raises(InputError) as caught:
            find_login(Endpoint.parse(f"cassandra://localhost?{query}", files), "source", prompt)
        return str(caught.value)

    command = shlex.split(problem("ca=my%20store.jks").splitlines()[1])
    assert command[:4] == ["keytool", "-importkeystore", "-srckeystore", str(files / "my store.jks")]
    assert "does not belong to" in problem("cert=client.der&key=other.key")
    assert "private key" in problem("cert=client.der")
    monkeypatch.delenv("KEYSPACES_MIGRATE_SOURCE_KEY_PASSWORD")
    assert "Set KEYSPACES_MIGRATE_SOURCE_KEY_PASSWORD" in problem("cert=client.p12")
    assert "the password is wrong" in problem("cert=client.der&key=locked.key", lambda _: "guess")


@pytest.mark.parametrize("name", ["ca.der", "ca.p7b", "both.pem", "key.der"])
def test_a_damaged_file_is_read_or_clearly_refused(files, name):
    random, whole, refusals = Random(0), FILES[name], 0
    query = {"both.pem": "ca=ca.pem&cert=damaged", "key.der": "ca=ca.pem&cert=client.der&key=damaged"}.get(
        name, "ca=damaged"
    )
    for _ in range(40):
        at = random.randrange(len(whole))
        (files / "damaged").write_bytes(whole[:at] + random.randbytes(2) + whole[at + random.choice((2, 2, 9)) :])
        try:
            find_login(Endpoint.parse(f"cassandra://localhost?{query}", files), "source").ssl_context()
        except InputError:
            refusals += 1
    assert refusals
