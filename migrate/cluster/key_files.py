"""Reads certificates and private keys in the forms that people have them, and turns them into PEM.

A file's form is told from its content, because Java has been writing PKCS #12 into files named .jks since release 9.
"""

from __future__ import annotations

import re
import secrets
import shlex
import ssl
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.types import PrivateKeyTypes
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, Encoding, PrivateFormat, pkcs7, pkcs12

from migrate.cluster.tls import TlsKeys
from migrate.config.bundle import read_bundle
from migrate.config.cqlshrc import decode_text
from migrate.config.endpoint import Endpoint
from migrate.errors import InputError

T = TypeVar("T")
# Given "CA" or "KEY" and a file, this returns its password if there is one, and the variable that would hold it.
FindPassword = Callable[[str, Path], tuple[str | None, str]]

_MOST_BYTES = 4 * 2**20
_JAVA_STORES = {b"\xfe\xed\xfe\xed": "JKS", b"\xce\xce\xce\xce": "JCEKS"}
_PKCS12 = re.compile(rb"\x30(?:\x80|\x81.|\x82..|\x83...)\x02\x01\x03", re.DOTALL)  # a sequence that begins with 3
_ZIP = b"PK\x03\x04"
_PEM_BLOCK = re.compile(r"-----BEGIN ([A-Z0-9 ]{1,40})-----[^-]*(?:-[^-]+)*-----END \1-----")
_UNREADABLE = ValueError, UnsupportedAlgorithm, x509.InvalidVersion


@dataclass(frozen=True)
class _File:
    path: Path
    option: str  # that names it in the URL
    data: bytes

    def blocks(self, *kinds: str) -> list[str]:
        """Return the PEM blocks whose labels end in one of these words, however an editor has saved them."""
        try:
            text = decode_text(self.data)
        except UnicodeError:
            text = self.data.decode("latin-1")
        found = (match[0] for match in _PEM_BLOCK.finditer(text) if match[1].endswith(kinds))
        return ["".join(f"{line.strip()}\n" for line in block.splitlines() if line.strip()) for block in found]


def read_keys(endpoint: Endpoint, find_password: FindPassword) -> TlsKeys:
    """Read every file of certificates and keys that the endpoint names."""
    cas = [_read(path, "ca") for path in (endpoint.ca, *endpoint.other_cas) if path]
    cert = _read(endpoint.cert, "cert") if endpoint.cert else None
    key = _read(endpoint.key, "key") if endpoint.key else cert
    zipped = next((each for each in cas if each.data.startswith(_ZIP)), None)
    if path := endpoint.bundle or (zipped and zipped.path):
        bundle = read_bundle(path)
        cas = [*(each for each in cas if each is not zipped), _File(path, "bundle", bundle.ca)]
        cert, key = cert or _File(path, "bundle", bundle.cert), key or _File(path, "bundle", bundle.key)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about old encodings, which Java still writes
        roots = "".join(pem for each in cas for pem in _certificates(each, find_password))
        if not (cert and key):
            return TlsKeys(roots)
        chain, private_key = _identity(cert, key, find_password)
    # Python reads a key only from a file. With a passphrase that no file holds, the one that we write is harmless.
    passphrase = secrets.token_hex(32).encode()
    locked = private_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, BestAvailableEncryption(passphrase))
    return TlsKeys(roots, locked.decode() + "".join(chain), passphrase)


def _read(path: Path, option: str) -> _File:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except FileNotFoundError:
        raise InputError(f"There is no file {path}, which {option}= names.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}, which {option}= names: {error.strerror}.") from None
    if len(data) > _MOST_BYTES:
        raise InputError(f"{path} is over 4 MiB, so it is not what {option}= should name.")
    if kind := _JAVA_STORES.get(data[:4]):
        converted = path.with_name(f"{path.name}.p12")
        raise InputError(
            f"{path} is a Java key store in the {kind} format, which only Java reads. Convert it with the line below, "
            f"and give {option}= the new file.\n  keytool -importkeystore -srckeystore {shlex.quote(str(path))} "
            f"-srcstoretype {kind} -destkeystore {shlex.quote(str(converted))} -deststoretype PKCS12"
        )
    return _File(path, option, data)


def _certificates(file: _File, find_password: FindPassword) -> list[str]:
    """Return each certificate of a file as PEM."""
    if _PKCS12.match(file.data):
        found = [_pem(each) for each in _store_certificates(_store(file, find_password))]
    else:
        found = file.blocks("CERTIFICATE") or [_pem(each) for each in _other_certificates(file)]
    try:
        if all(map(_is_certificate, found)) and found:
            return found
    except (ValueError, ssl.SSLError):
        pass
    what = "the client certificate" if file.option == "cert" else "a certificate"
    raise InputError(
        f"Cannot read {what} from {file.path}. {file.option}= takes a file in PEM, DER, PKCS #7 or PKCS #12."
    )


def _is_certificate(pem: str) -> bool:
    """OpenSSL decides, since it takes old certificates that stricter parsers refuse."""
    if not pem.startswith("-----BEGIN TRUSTED"):  # which it reads only from a file
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(cadata=pem.encode("ascii").decode())
    return True


def _other_certificates(file: _File) -> Iterator[x509.Certificate]:
    with suppress(*_UNREADABLE):
        yield x509.load_der_x509_certificate(file.data)
    with suppress(*_UNREADABLE):
        yield from pkcs7.load_der_pkcs7_certificates(file.data)
    for block in file.blocks("PKCS7"):
        with suppress(*_UNREADABLE):
            yield from pkcs7.load_pem_pkcs7_certificates(block.encode())


def _identity(cert: _File, key: _File, find_password: FindPassword) -> tuple[list[str], PrivateKeyTypes]:
    """Return the client's certificates, its own first, and its private key."""
    chain, private_key = _certificates(cert, find_password), _private_key(key, find_password)
    for pem in chain:
        with suppress(*_UNREADABLE):
            if x509.load_pem_x509_certificate(pem.encode()).public_key() == private_key.public_key():
                return [pem, *(each for each in chain if each != pem)], private_key
    raise InputError(f"The private key in {key.path} does not belong to the client certificate in {cert.path}.")


def _private_key(file: _File, find_password: FindPassword) -> PrivateKeyTypes:
    found = None
    if _PKCS12.match(file.data):
        found = _store(file, find_password).key
    else:
        block = next(iter(file.blocks("PRIVATE KEY")), None)
        load = serialization.load_pem_private_key if block else serialization.load_der_private_key
        # The headers of an encrypted key in OpenSSL's old form need the blank line after them.
        data = re.sub(r"(DEK-Info:.*\n)", r"\1\n", block).encode() if block else file.data
        try:
            found = load(data, None)
        except TypeError:  # it is encrypted
            found = _unlocked(file, find_password, lambda password: load(data, password))
        except _UNREADABLE:
            pass
    if found is None:
        raise InputError(
            f"Cannot read the client certificate's private key from {file.path}. It should be in PEM, DER or PKCS #12, "
            "in the file that cert= names or in the one that key= names."
        )
    return found


def _store(file: _File, find_password: FindPassword) -> pkcs12.PKCS12KeyAndCertificates:
    with suppress(*_UNREADABLE):
        return pkcs12.load_pkcs12(file.data, None)
    return _unlocked(file, find_password, lambda password: pkcs12.load_pkcs12(file.data, password))


def _store_certificates(store: pkcs12.PKCS12KeyAndCertificates) -> list[x509.Certificate]:
    return [each.certificate for each in (store.cert, *store.additional_certs) if each]


def _unlocked(file: _File, find_password: FindPassword, load: Callable[[bytes], T]) -> T:
    password, variable = find_password("CA" if file.option == "ca" else "KEY", file.path)
    if not password:
        raise InputError(f"{file.path} has a password. Set {variable} to it, or run in a terminal to be asked.")
    try:
        return load(password.encode(errors="surrogateescape"))
    except _UNREADABLE:
        raise InputError(
            f"Cannot open {file.path}: the password is wrong, or the file is damaged. Check {variable}."
        ) from None


def _pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(Encoding.PEM).decode()
