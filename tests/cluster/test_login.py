import pickle
import ssl
import subprocess
import sys
from contextlib import closing, contextmanager, suppress

import pytest
import trustme

from migrate.cluster.channel import Channel, UnreachableError
from migrate.cluster.login import Login, find_login
from migrate.config.endpoint import Endpoint
from migrate.errors import IncompleteError, InputError
from tests.support.sessions import serving

READER = Endpoint.parse("cassandra://reader@localhost")
READY = bytes.fromhex("840000000200000000")


@pytest.fixture
def cqlsh_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KEYSPACES_MIGRATE_SOURCE_PASSWORD", raising=False)
    (tmp_path / ".cassandra").mkdir()
    return tmp_path / ".cassandra"


def test_the_environment_then_cqlshrc_then_the_prompt(cqlsh_folder, monkeypatch):
    def password():
        return find_login(READER, "source", lambda _: "typed").password

    assert password() == "typed"
    (cqlsh_folder / "cqlshrc").write_text("[authentication]\nusername = admin\npassword = not-ours\n")
    assert password() == "typed"
    (cqlsh_folder / "cqlshrc").write_bytes("\ufeff[authentication]\r\nusername=reader\r\npassword=5%;#é\r\n".encode())
    assert password() == "5%;#é"
    monkeypatch.setenv("KEYSPACES_MIGRATE_SOURCE_PASSWORD", "exported")
    assert password() == "exported"


def test_the_credentials_file_of_newer_cqlsh(cqlsh_folder):
    (cqlsh_folder / "credentials").write_text("[PlainTextAuthProvider]\nusername = reader\npassword = saved\n")
    assert find_login(READER, "source").authenticator().initial_response() == b"\0reader\0saved"


@pytest.mark.parametrize(
    "files",
    [
        {"credentials": "[plain_text_auth]\nusername = reader\npassword = 5%;é"},
        {
            "credentials": "[plain_text_auth]\npassword = 5%;é",
            "cqlshrc": "[authentication]\nusername = reader\npassword = old",
        },
        {"credentials": "[PlainTextAuthProvider]\npassword = 5%;é", "cqlshrc": "[auth_provider]\nusername = reader"},
        {"cqlshrc": "[auth_provider]\nclassname = PlainTextAuthProvider\nusername = reader\npassword = 5%%;é"},
        {
            "cqlshrc": "[authentication]\ncredentials = ~/.cassandra/mine",
            "mine": "[plain_text_auth]\nusername = reader\npassword = 5%;é",
        },
        {"../.cqlshrc": "[authentication]\nusername = reader\npassword = 5%;é"},
    ],
)
@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_each_place_in_which_cqlsh_finds_a_password(cqlsh_folder, files, encoding, line_end):
    for name, text in files.items():
        (cqlsh_folder / name).write_bytes(text.replace("\n", line_end).encode(encoding))
    assert find_login(READER, "source").password == "5%;é"
    with pytest.raises(InputError, match="No password for admin"):
        find_login(Endpoint.parse("cassandra://admin@localhost"), "source")


def test_a_cqlshrc_that_the_url_names_gives_everything(cqlsh_folder, tmp_path):
    trustme.CA().cert_pem.write_to_path(tmp_path / "ca.pem")
    (tmp_path / "credentials").write_text("[plain_text_auth]\nusername = reader\npassword = hunter\n")
    (tmp_path / "prod").write_text(
        "[connection]\nhostname = Cass-1.test\nport = 9142\nssl = true\ntimeout = 30\n[ssl]\ncertfile = ~/ca.pem\n"
    )
    login = find_login(Endpoint.parse("cassandra://?cqlshrc=prod", tmp_path), "source")
    endpoint = login.endpoint
    assert (endpoint.hosts, endpoint.user, login.password) == ((("cass-1.test", 9142),), "reader", "hunter")
    assert (endpoint.tls, endpoint.ca, endpoint.connect_seconds) == (True, tmp_path / "ca.pem", 30)
    with pytest.raises(InputError, match="There is no file"):
        find_login(Endpoint.parse("cassandra://localhost?cqlshrc=absent", tmp_path), "source")


def test_a_saved_login_is_not_offered_to_another_host(cqlsh_folder):
    (cqlsh_folder / "cqlshrc").write_text(f"{SAVED_LOGIN}[connection]\nhostname = cass-1.test\n")
    logins = (Login(Endpoint.parse(f"cassandra://{host}")) for host in ("cass-1.test", "other.test"))
    assert [login.as_cqlsh_would("source", with_certificates=False).password for login in logins] == ["hunter", None]


def test_a_missing_password_names_its_sources(cqlsh_folder):
    with pytest.raises(InputError, match=r"KEYSPACES_MIGRATE_SOURCE_PASSWORD.*cqlshrc.*terminal"):
        find_login(READER, "source")


def test_a_broken_cqlshrc_is_not_quoted(cqlsh_folder):
    (cqlsh_folder / "cqlshrc").write_text("password = hunter\n")
    with pytest.raises(InputError, match=r"Cannot read .*cqlshrc") as caught:
        find_login(READER, "source")
    assert "hunter" not in str(caught.value)


def test_a_login_travels_to_workers_but_does_not_show_its_password():
    login = pickle.loads(pickle.dumps(Login(READER, "hunter")))
    assert login.password == "hunter"
    assert "hunter" not in repr(login) + repr(login.authenticator())


def test_workers_import_neither_driver_nor_aws():
    code = "import sys, migrate.cluster.info; print({'cassandra', 'botocore', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_the_service_is_trusted_under_amazons_and_starfields_roots():
    context = Login(Endpoint.parse("keyspaces://us-east-2")).ssl_context()
    subjects = str([certificate["subject"] for certificate in context.get_ca_certs()])
    assert all(name in subjects for name in ("Amazon Root CA 1", "Amazon Root CA 4", "Starfield"))
    assert (context.check_hostname, context.verify_mode) == (True, ssl.CERT_REQUIRED)


@pytest.mark.parametrize(
    ("query", "message"),
    [
        ("ca=nope.pem", "There is no file"),
        ("ca=junk", "Cannot read a certificate"),
        ("cert=junk", "client certificate"),
    ],
)
def test_unusable_certificate_files(tmp_path, query, message):
    (tmp_path / "junk").write_text("not a certificate")
    with pytest.raises(InputError, match=message):
        Login(Endpoint.parse(f"cassandra://localhost?{query}", tmp_path)).ssl_context()


@contextmanager
def tls_server(authority, name):
    """Answers STARTUP, but only to a client that sends a server name. Yields its port."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(name).configure_cert(context)
    context.sni_callback = lambda _, sent, __: None if sent else ssl.ALERT_DESCRIPTION_UNRECOGNIZED_NAME

    def handle(plain):
        with suppress(OSError), context.wrap_socket(plain, server_side=True) as secure:
            secure.recv(1024)
            secure.sendall(READY)

    with serving(handle) as port:
        yield port


def greet(url, port, base):
    """Dials by address, as for a peer, whatever the URL's host is."""
    with closing(Channel(Login(Endpoint.parse(url, base), "secret"), "target", ("127.0.0.1", port))) as channel:
        return channel.protocol


SAVED_LOGIN = "[authentication]\nusername = reader\npassword = hunter\n"


@pytest.mark.parametrize("login_file", ["cqlshrc", "credentials"])
@pytest.mark.parametrize("asking", ["ssl = true", "SSL: Yes", "factory = cqlshlib.ssl.ssl_transport_factory"])
def test_a_saved_password_is_not_sent_in_clear_when_cqlshrc_asks_for_tls(cqlsh_folder, login_file, asking):
    login = SAVED_LOGIN if login_file == "cqlshrc" else ""
    (cqlsh_folder / "credentials").write_text(
        "" if login else SAVED_LOGIN.replace("authentication", "PlainTextAuthProvider")
    )
    (cqlsh_folder / "cqlshrc").write_text(f"{login}[connection]\n{asking}\n[ssl]\nvalidate = false\n")
    received = []

    def handle(link):
        with suppress(OSError), link:
            received.append(link.recv(4096))

    with serving(handle) as port, pytest.raises(UnreachableError, match="TLS handshake failed"):
        Channel(find_login(READER, "source"), "source", ("127.0.0.1", port))
    assert received[0].startswith(b"\x16\x03")  # a TLS handshake record


def test_cqlshrcs_certificates_are_chosen_as_cqlsh_does_and_always_checked(cqlsh_folder, monkeypatch):
    authorities = {name: trustme.CA() for name in ("usual", "own", "elsewhere", "given")}
    for name, authority in authorities.items():
        authority.cert_pem.write_to_path(cqlsh_folder / f"{name}.pem")
    (cqlsh_folder / "cqlshrc").write_text(
        f"{SAVED_LOGIN}[connection]\nssl = true\n[ssl]\ncertfile = ~/.cassandra/usual.pem\nvalidate = false\n"
        "[certfiles]\nLocalHost = ~/.cassandra/own.pem\nother.test = ~/.cassandra/elsewhere.pem\n"
    )

    def trusted(place, certified="localhost"):
        login, names = find_login(Endpoint.parse(f"cassandra://reader@{place}", cqlsh_folder), "source"), set()
        for name, authority in authorities.items():
            with tls_server(authority, certified) as port, suppress(UnreachableError):
                Channel(login, "source", ("localhost", port)).close()
                names.add(name)
        return names

    assert trusted("127.0.0.1") == {"usual"}
    assert trusted("localhost") == {"own"}
    assert trusted("localhost", certified="other.test") == set()
    assert trusted("localhost,127.0.0.1") == {"own", "usual"}
    assert trusted("localhost?ca=given.pem") == {"given"}
    monkeypatch.setenv("SSL_CERTFILE", str(cqlsh_folder / "given.pem"))
    assert trusted("localhost") == {"given"}


@pytest.mark.parametrize("settings", ["", "[connection]\nssl = false\n[ssl]\ncertfile = absent.pem\n"])
def test_a_cqlshrc_that_does_not_ask_for_tls_leaves_the_url_as_it_is(cqlsh_folder, settings):
    (cqlsh_folder / "cqlshrc").write_text(SAVED_LOGIN + settings)
    assert find_login(READER, "source") == Login(READER, "hunter")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ("ssl = true ; always", "neither true nor false"),
        ("ssl = true\n[ssl]\ncertfile = absent.pem", r"certfile under \[ssl\] in .*cqlshrc names no file"),
        ("ssl = true\n[ssl]\nusercert = ~nobody-here/c.pem", r"usercert under \[ssl\]"),
    ],
)
def test_tls_settings_that_cannot_be_used_stop_the_login(cqlsh_folder, settings, message):
    (cqlsh_folder / "cqlshrc").write_text(f"{SAVED_LOGIN}[connection]\n{settings}\n")
    with pytest.raises(InputError, match=message):
        find_login(READER, "source")


def test_peers_are_checked_under_the_endpoints_name_against_each_root_of_a_bundle(tmp_path):
    old, new, other = trustme.CA(), trustme.CA(), trustme.CA()
    (tmp_path / "roots.pem").write_bytes(old.cert_pem.bytes() + new.cert_pem.bytes())
    url = "keyspaces://user@localhost?region=us-east-2&ca=roots.pem"
    for authority in (old, new):
        with tls_server(authority, "localhost") as port:
            assert greet(url, port, tmp_path) == 4
    with tls_server(other, "localhost") as port, pytest.raises(UnreachableError, match="not trusted"):
        greet(url, port, tmp_path)
    with tls_server(new, "other.test") as port, pytest.raises(UnreachableError, match="is not for localhost"):
        greet(url, port, tmp_path)


@pytest.mark.parametrize(
    "broken",
    [
        "8400000042 00000000",  # no such opcode
        "8400000006 00000002 0000",  # SUPPORTED
        "8400000000 00000002 0000",  # half an error code
        "8400000008 7fffffff",  # past the protocol's limit
        "8400000008 00000010 00000002 00000000 00000000 7fffffff",  # two billion rows of no columns
    ],
)
@pytest.mark.parametrize("before", [[], [READY]])
def test_a_broken_answer_is_a_clear_error(tmp_path, before, broken):
    def handle(link):
        with suppress(OSError), link:
            for reply in [*before, bytes.fromhex(broken)]:
                link.recv(1024)
                link.sendall(reply)
            assert not link.recv(1024)

    with serving(handle) as port, pytest.raises(IncompleteError, match=r"not CQL|decoding|no columns|neither"):
        login = Login(Endpoint.parse("cassandra://localhost"))
        with closing(Channel(login, "source", ("127.0.0.1", port))) as channel:
            channel.query("SELECT key FROM system.local")
