"""The TLS settings with which a server is checked. OpenSSL checks its chain of certificates, and this module its name.

A server passes if its certificate carries an expected name, or if that very certificate is among the trusted ones. The
check is a part of the handshake, so no user of a context can leave it out.
"""

from __future__ import annotations

import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from ipaddress import ip_address
from tempfile import NamedTemporaryFile
from typing import Any

from migrate.errors import InputError

_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----[^-]*-----END CERTIFICATE-----")


@dataclass(frozen=True)
class TlsKeys:
    """The content of an endpoint's files, which workers get in place of the files."""

    roots: str = field(default="", repr=False)  # PEM; without any, the system's are trusted
    identity: str = field(default="", repr=False)  # PEM: the client's encrypted key and its certificates
    passphrase: bytes = field(default=b"", repr=False)


class WrongNameError(ssl.SSLCertVerificationError):
    """A certificate is trusted, but is for another server."""

    def __init__(self, expected: list[str], carried: list[str]) -> None:
        super().__init__(ssl.SSL_ERROR_SSL, f"its certificate is not for {' or '.join(expected)}")
        self.carried = carried


class _Context(ssl.SSLContext):
    pins: frozenset[bytes] = frozenset()
    names: tuple[str, ...] = ()  # if there are any, they are expected in place of the host's name
    aliases: tuple[tuple[str, str], ...] = ()  # a host, and another name that is as good


def _check_name(link: ssl.SSLSocket | ssl.SSLObject) -> None:
    context, host = link.context, link.server_hostname or ""
    assert isinstance(context, _Context)
    if link.getpeercert(binary_form=True) in context.pins:
        return
    expected = list(context.names) or [host, *(alias for each, alias in context.aliases if each == host)]
    carried = _names(link.getpeercert() or {})
    if not any(_matches(pattern, name) for pattern in carried for name in expected):
        raise WrongNameError(expected, carried)


class _Socket(ssl.SSLSocket):
    def do_handshake(self, block: bool = False) -> None:
        super().do_handshake(block)
        _check_name(self)


class _Stream(ssl.SSLObject):
    def do_handshake(self) -> None:
        super().do_handshake()
        _check_name(self)


def _names(certificate: dict[str, Any]) -> list[str]:
    """The common name counts only in a certificate that lists no DNS name."""
    listed = [
        (kind, name.strip()) for kind, name in certificate.get("subjectAltName", ()) if kind in ("DNS", "IP Address")
    ]
    common = [value for part in certificate.get("subject", ()) for key, value in part if key == "commonName"]
    return [name for _, name in listed] + ([] if any(kind == "DNS" for kind, _ in listed) else common)


def _matches(pattern: str, name: str) -> bool:
    """A wildcard stands for the whole first label of a host name, below at least two others."""
    with suppress(ValueError):
        address = ip_address(name)
        with suppress(ValueError):
            return ip_address(pattern) == address
        return False
    pattern, name = pattern.lower().rstrip("."), name.lower().rstrip(".")
    return pattern == name or (pattern.count(".") > 1 and pattern == f"*.{name.partition('.')[2]}")


@cache
def client_context(keys: TlsKeys, names: tuple[str, ...], aliases: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    """Return the settings for Cassandra's nodes, whose certificates are often made by hand."""
    context = _Context(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.sslsocket_class, context.sslobject_class = _Socket, _Stream
    context.pins = frozenset(map(ssl.PEM_cert_to_DER_cert, _CERTIFICATE.findall(keys.roots)))
    context.names, context.aliases = names, aliases
    return _loaded(context, keys)


@cache
def amazon_context(keys: TlsKeys) -> ssl.SSLContext:
    """Return the settings for Amazon Keyspaces, where OpenSSL checks the name too."""
    context = _loaded(ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), keys)
    if not keys.roots:  # the system may lack Amazon's and Starfield's roots
        context.load_verify_locations(str(files("botocore") / "cacert.pem"))
    return context


def _loaded(context: ssl.SSLContext, keys: TlsKeys) -> ssl.SSLContext:
    # create_default_context() is stricter from Python 3.13 on, and refuses the CAs that keytool makes by default.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        if keys.roots:
            with _as_file(keys.roots) as path:
                context.load_verify_locations(path)
        else:
            context.load_default_certs()
        if keys.identity:
            with _as_file(keys.identity) as path:
                context.load_cert_chain(path, password=keys.passphrase)
    except ssl.SSLError as error:
        reason = (error.reason or "not PEM").lower().replace("_", " ")
        raise InputError(
            f"OpenSSL refuses a file that ca=, cert= or key= names: {reason}. Have it made again."
        ) from None
    return context


@contextmanager
def _as_file(text: str) -> Iterator[str]:
    with NamedTemporaryFile(buffering=0) as file:
        file.write(text.encode())
        yield file.name
