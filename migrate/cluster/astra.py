"""Finds the way to a DataStax Astra database. All its nodes are behind one proxy, which picks one by the TLS server
name."""

import json
import ssl
from contextlib import closing
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection
from uuid import UUID

from migrate.config.endpoint import Address, format_address, parse_hosts
from migrate.errors import IncompleteError, InputError

_SECONDS = 10
_MOST_BYTES = 2**20
_USUAL_PORT = 9042


@dataclass(frozen=True)
class SniProxy:
    address: Address
    host_ids: tuple[str, ...]  # of the nodes to contact first
    data_center: str


def find_proxy(service: Address, context: ssl.SSLContext) -> SniProxy:
    """Ask the metadata service that a secure connect bundle names."""
    try:
        with closing(HTTPSConnection(*service, timeout=_SECONDS, context=context)) as connection:
            connection.request("GET", "/metadata")
            reply = connection.getresponse()
            if reply.status == HTTPStatus.OK and (proxy := _parse(reply.read(_MOST_BYTES))):
                return proxy
            why = (
                "its answer lists no nodes"
                if reply.status == HTTPStatus.OK
                else f"it answered with status {reply.status}"
            )
    except OSError as error:
        why = error.strerror or str(error)
    except (HTTPException, UnicodeError):
        why = "it does not speak HTTP"
    raise IncompleteError(
        f"Cannot ask the bundle's metadata service at {format_address(service)}: {why}. Check in Astra that the "
        "database is active and lets this machine in, and that the bundle is its current one."
    )


def _parse(body: bytes) -> SniProxy | None:
    try:
        contact = json.loads(body)["contact_info"]
        (address,) = parse_hosts(contact["sni_proxy_address"].lower(), _USUAL_PORT)
        host_ids = tuple(str(UUID(each)) for each in contact["contact_points"])
        return SniProxy(address, host_ids, str(contact["local_dc"])) if host_ids else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError, InputError):
        return None
