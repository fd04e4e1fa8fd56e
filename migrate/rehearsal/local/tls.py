"""Throw-away certificates for a node that encrypts its client connections."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import trustme
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPrivateKey
from cryptography.hazmat.primitives.serialization import BestAvailableEncryption, load_pem_private_key, pkcs12

_STORE_PASSWORD = "cassandra"  # Java insists on one; the node's private folder is what guards the key


@dataclass(frozen=True)
class Certificates:
    """PEM files for a client: the authority to trust, and a certificate and key that the node accepts."""

    ca: Path
    cert: Path
    key: Path


def issue_certificates(authority: trustme.CA, host: str, client_folder: Path, node_folder: Path) -> Certificates:
    """Write the client's PEM files and the node's Java key stores."""
    encryption = BestAvailableEncryption(_STORE_PASSWORD.encode())
    server = authority.issue_cert(host, key_type=trustme.KeyType.RSA)
    server_key = load_pem_private_key(server.private_key_pem.bytes(), None)
    assert isinstance(server_key, RSAPrivateKey)
    server_cert = x509.load_pem_x509_certificate(server.cert_chain_pems[0].bytes())
    (node_folder / "keystore.p12").write_bytes(
        pkcs12.serialize_key_and_certificates(b"node", server_key, server_cert, None, encryption)
    )
    trusted = pkcs12.PKCS12Certificate(x509.load_pem_x509_certificate(authority.cert_pem.bytes()), b"ca")
    (node_folder / "truststore.p12").write_bytes(pkcs12.serialize_java_truststore([trusted], encryption))

    files = Certificates(client_folder / "ca.pem", client_folder / "client.pem", client_folder / "client.key")
    client = authority.issue_cert("client", key_type=trustme.KeyType.RSA)
    authority.cert_pem.write_to_path(files.ca)
    client.cert_chain_pems[0].write_to_path(files.cert)
    client.private_key_pem.write_to_path(files.key)
    return files


def encryption_options(node_folder: Path, client_certificates: bool) -> dict[str, Any]:
    return {
        "enabled": True,
        "optional": False,
        "require_client_auth": client_certificates,
        "store_type": "PKCS12",
        "keystore": str(node_folder / "keystore.p12"),
        "keystore_password": _STORE_PASSWORD,
        "truststore": str(node_folder / "truststore.p12"),
        "truststore_password": _STORE_PASSWORD,
    }
