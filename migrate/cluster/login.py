"""The password or AWS credentials with which we log in to an endpoint, how its nodes are dialled, and its TLS keys.

Every worker imports this module, so slow imports such as botocore and cryptography are put off until they are needed.
"""

from __future__ import annotations

import os
import ssl
import zipfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from migrate.cluster.astra import SniProxy, find_proxy
from migrate.cluster.cqlsh import SavedSettings
from migrate.cluster.tls import TlsKeys, amazon_context, client_context
from migrate.config.bundle import read_bundle
from migrate.config.endpoint import HOST_NAME, Address, Endpoint
from migrate.config.secrets import remember_secrets
from migrate.errors import InputError
from migrate.wire.handshake import Authenticator

Prompt = Callable[[str], str]


class Route(NamedTuple):
    """Where to open the socket for a node, and the name to ask for there if TLS is in use."""

    address: Address
    server_hostname: str | None


@dataclass(frozen=True)
class Login:
    """An endpoint with its password, if it needs one. It can be pickled, and so sent to a worker."""

    endpoint: Endpoint
    password: str | None = field(default=None, repr=False)
    keys: TlsKeys | None = field(default=None, repr=False)  # this and `proxy` are filled in by `completed`
    proxy: SniProxy | None = None

    def completed(self, role: str, prompt: Prompt | None = None) -> Login:
        """Return the same login with its files read and its proxy found, so that it works on any machine."""
        login = self
        if self.endpoint.tls and not self.keys:
            login = replace(login, keys=_read_keys(self.endpoint, role, prompt))
        if not self.proxy and (service := _metadata_service(self.endpoint)):
            assert login.keys
            login = replace(
                login, proxy=find_proxy(service, client_context(login.keys, self.endpoint.server_names, ()))
            )
        return login

    @property
    def contact_points(self) -> tuple[Address, ...]:
        """Behind Astra's proxy, a node's host id takes the place of its host."""
        return (
            tuple((each, self.proxy.address[1]) for each in self.proxy.host_ids) if self.proxy else self.endpoint.hosts
        )

    def ssl_context(self) -> ssl.SSLContext | None:
        endpoint = self.endpoint
        if not endpoint.tls:
            return None
        keys = self.keys or _read_keys(endpoint, "source", None)
        if endpoint.capabilities.amazon_certificates:
            return amazon_context(keys)
        of_proxy = (self.proxy.address[0], endpoint.hosts[0][0]) if self.proxy else ()
        aliases = tuple((mapping.to_host, mapping.host) for mapping in endpoint.address_map)
        return client_context(keys, endpoint.server_names or tuple(dict.fromkeys(of_proxy)), aliases)

    def route(self, address: Address) -> Route:
        """Return the way to the node that the URL or the cluster lists at this address."""
        if self.proxy:
            return Route(self.proxy.address, address[0])
        endpoint = self.endpoint
        address = endpoint.mapped(address)
        if len(endpoint.server_names) == 1 and HOST_NAME.fullmatch(endpoint.server_names[0]):
            return Route(address, endpoint.server_names[0])
        # The certificates of Amazon Keyspaces name only the endpoint, and not the addresses of its peers.
        host = endpoint.hosts[0][0] if endpoint.capabilities.amazon_certificates else address[0]
        return Route(address, host if endpoint.tls else None)

    def authenticator(self) -> Authenticator | None:
        """Return a new authenticator. Get one for each connection, because AWS credentials expire."""
        if self.endpoint.uses_sigv4:
            from migrate.cluster.sigv4 import SigV4

            return SigV4(self.endpoint)
        if self.endpoint.user is None:
            return None
        return _PasswordAuthenticator(self.endpoint.user, self.password or "")

    def as_cqlsh_would(self, role: str, *, with_certificates: bool) -> Login:
        """Add the user and the TLS settings from cqlsh's files, for a node that has turned out to need more.

        Files that name another host are not used, so that their password goes only where cqlsh would send it.
        """
        if self.endpoint.capabilities.managed or (saved := SavedSettings(self.endpoint)).is_for_another_host:
            return self
        endpoint, password = self.endpoint, self.password
        if endpoint.user is None and (user := saved.user()):
            password = os.environ.get(password_variable(role)) or saved.password(user)
            endpoint = replace(endpoint, user=user if password else None)
            remember_secrets(password)
        endpoint = saved.with_certificates(endpoint) if with_certificates else saved.apply_to(endpoint)
        return self if endpoint == self.endpoint else Login(endpoint, password, proxy=self.proxy).completed(role)


@dataclass(frozen=True)
class _PasswordAuthenticator:
    user: str
    password: str = field(repr=False)

    def initial_response(self) -> bytes:
        return f"\0{self.user}\0{self.password}".encode(errors="surrogateescape")

    def evaluate_challenge(self, challenge: bytes) -> bytes:
        return self.initial_response()


def password_variable(role: str) -> str:
    return f"KEYSPACES_MIGRATE_{role.upper()}_PASSWORD"


def find_login(endpoint: Endpoint, role: str, prompt: Prompt | None = None) -> Login:
    """Find the password for the source or the target: in the environment, in cqlsh's files, or by asking `prompt`.

    A password from cqlsh's files comes with the TLS settings that cqlsh would send it under.
    """
    if endpoint.cqlshrc:
        saved = SavedSettings(endpoint)
        endpoint = saved.apply_to(replace(endpoint, user=endpoint.user or saved.user()))
    password = None
    if endpoint.user is not None:
        password = os.environ.get(password_variable(role))
        if not password and (password := (saved := SavedSettings(endpoint)).password(endpoint.user)):
            endpoint = saved.apply_to(endpoint)
        if not password and prompt:
            password = prompt(f"Password for {endpoint.user} on the {role}: ")
        if not password:
            raise InputError(
                f"No password for {endpoint.user} on the {role}. Set {password_variable(role)}, put that username and "
                "its password under [authentication] in ~/.cassandra/cqlshrc, or run in a terminal to be asked."
            )
        remember_secrets(password)
    return Login(endpoint, password).completed(role, prompt)


def _read_keys(endpoint: Endpoint, role: str, prompt: Prompt | None) -> TlsKeys:
    if not (endpoint.ca or endpoint.cert or endpoint.bundle):
        return TlsKeys()
    from migrate.cluster.key_files import read_keys

    @cache
    def find_password(kind: str, path: Path) -> tuple[str | None, str]:
        variable = password_variable(f"{role}_{kind}")
        password = os.environ.get(variable) or (prompt and prompt(f"Password of {path}: ")) or None
        remember_secrets(password)
        return password, variable

    return read_keys(endpoint, find_password)


def _metadata_service(endpoint: Endpoint) -> Address | None:
    """A bundle in ca= leads to its database if the URL has the bundle's address, and else only gives certificates."""
    if endpoint.bundle:
        return read_bundle(endpoint.bundle).address
    if not (endpoint.ca and zipfile.is_zipfile(endpoint.ca)) or endpoint.capabilities.managed:
        return None
    bundle, (host, port) = read_bundle(endpoint.ca), endpoint.hosts[0]
    on_its_host = host == bundle.address[0] and (
        port in (bundle.address[1], bundle.cql_port) or host.endswith(".datastax.com")
    )
    return bundle.address if on_its_host else None
