"""Parses the URL of a cluster, such as cassandra://reader@host:9042 or keyspaces://us-east-2.

No error message here repeats a part of the URL that could be a password.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from ipaddress import IPv6Address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, unquote

from migrate.config.bundle import read_bundle
from migrate.config.capabilities import CASSANDRA, KEYSPACES, Capabilities
from migrate.config.cqlshrc import CqlshFile
from migrate.config.did_you_mean import did_you_mean
from migrate.errors import InputError

Address = tuple[str, int]

PASSWORD_REFUSED = (
    "A password does not belong in a URL or a playbook, where shell history and version control would keep it. "
    "Give the user alone (cassandra://user@host) and set KEYSPACES_MIGRATE_SOURCE_PASSWORD or "
    "KEYSPACES_MIGRATE_TARGET_PASSWORD."
)

# These regions have no amazonaws.com name, for CQL or for the API.
DUAL_STACK_ONLY = frozenset(
    {
        *("ap-east-2", "ap-northeast-3", "ap-south-2", "ap-southeast-3", "ap-southeast-4", "ap-southeast-6"),
        *("ca-west-1", "eu-central-2", "eu-south-1", "eu-south-2", "il-central-1", "mx-central-1"),
    }
)

_PORTS = {"cassandra": 9042, "keyspaces": 9142}
_OPTIONS = {
    "cassandra": ("dc", "tls", "ca", "cert", "key", "server_name", "address_map", "bundle", "cqlshrc"),
    "keyspaces": ("region", "profile", "ca", "server_name"),
}
HOST_NAME = re.compile(r"(?:[\w-]{1,63}\.)*[\w-]{1,63}", re.ASCII)
_REGION = re.compile(r"(?:af|ap|ca|cn|eu|il|me|mx|sa|us|us-gov)-[a-z]+-\d+")
_AWS_HOST = re.compile(
    rf"(?:.+\.)?cassandra(?:-fips)?\.(?P<region>{_REGION.pattern})\.(?:vpce\.)?(?:amazonaws\.com(?:\.cn)?|api\.aws)"
)
_HOST = re.compile(r"(?:\[(?P<ipv6>[^\]]+)\]|(?P<name>(?:[\w-]{1,63}\.)*[\w-]{1,63})\.?)(?::(?P<port>[0-9]{1,5}))?")


class _PasswordError(InputError):
    """A URL holds a password."""


class AddressMapping(NamedTuple):
    """Where to dial for an address that the cluster lists. A port of 0 stands for any on the left, and keeps it on the
    right."""

    host: str
    port: int
    to_host: str
    to_port: int

    def __str__(self) -> str:
        return "=".join(format_address(each).removesuffix(":0") for each in (self[:2], self[2:]))


@dataclass(frozen=True)
class Endpoint:
    """How to reach a cluster and which user to log in as. It never holds a password."""

    scheme: str  # cassandra or keyspaces
    hosts: tuple[Address, ...]  # contact points
    user: str | None = None
    tls: bool = False
    ca: Path | None = None
    cert: Path | None = None
    key: Path | None = None
    data_center: str | None = None
    region: str | None = None
    profile: str | None = None
    server_names: tuple[str, ...] = ()  # if there are any, a certificate must carry one of them and not its host's name
    address_map: tuple[AddressMapping, ...] = ()
    bundle: Path | None = None  # Astra's secure connect bundle
    cqlshrc: Path | None = None  # one that the URL names
    # Only a cqlshrc file sets these two. It can name a file of certificates for each host.
    other_cas: tuple[Path, ...] = ()
    connect_seconds: float = 0

    @classmethod
    def parse(cls, url: str, base: Path = Path()) -> Endpoint:
        """Read a URL, in which relative file names start from `base`."""
        try:
            return _parse(url.strip(), base)
        except InputError:
            # A password holding / or ? breaks the URL somewhere else, and that message could quote a piece of it.
            if re.match(r"[^:]*:(?://[^:]*:|(?!//)).*@", url, re.DOTALL):
                raise _PasswordError(PASSWORD_REFUSED) from None
            raise

    @property
    def capabilities(self) -> Capabilities:
        return KEYSPACES if self.scheme == "keyspaces" else CASSANDRA

    @property
    def uses_sigv4(self) -> bool:
        return self.capabilities.managed and self.user is None

    @property
    def on_aws(self) -> bool:
        """Whether this is the real Amazon Keyspaces, whose tables AWS's APIs know. The rehearsal target is not."""
        return self.capabilities.managed and _AWS_HOST.fullmatch(self.hosts[0][0]) is not None

    @property
    def identity(self) -> str:
        """The part of the URL that must stay the same for a run to resume.

        The user, the certificates and the host name through which a region is reached may all change.
        """
        if self.on_aws:
            return f"keyspaces://{self.region}"
        place = f"?dc={self.data_center}" if self.data_center else ""
        return f"{self.scheme}://{','.join(sorted(map(format_address, self.hosts)))}{place}"

    def mapped(self, address: Address) -> Address:
        """Return where to dial for this address. A mapping of its host and port goes before one of its host alone."""
        for port in (address[1], 0):
            for each in self.address_map:
                if (each.host, each.port) == (address[0], port):
                    return each.to_host, each.to_port or address[1]
        return address

    def __str__(self) -> str:
        """A URL that parses to this endpoint."""
        by_region = self.region is not None and self.hosts == (_regional_address(self.region),)
        options = {
            "dc": self.data_center,
            "region": None if by_region else self.region,
            "profile": self.profile,
            "tls": "true"
            if self.tls and not (self.ca or self.cert or self.server_names or self.bundle or self.capabilities.managed)
            else None,
            "ca": self.ca,
            "cert": self.cert,
            "key": self.key,
            "server_name": ",".join(self.server_names),
            "address_map": ",".join(map(str, self.address_map)),
            "bundle": self.bundle,
            "cqlshrc": self.cqlshrc,
        }
        query = "&".join(
            f"{name}={quote(str(value), '/,=:[]' if name == 'address_map' else '/')}"
            for name, value in options.items()
            if value
        )
        user = f"{quote(self.user, safe='')}@" if self.user else ""
        place = self.region if by_region else ",".join(map(format_address, self.hosts))
        return f"{self.scheme}://{user}{place}{'?' if query else ''}{query}"


def refuse_password(text: str) -> None:
    """Raise if `text` holds a URL with a password, whatever else it is."""
    if url := re.search(r"\w{1,16}://.*", text, re.DOTALL):
        try:
            Endpoint.parse(url[0])
        except _PasswordError:
            raise
        except InputError:
            pass  # Text that is no valid endpoint is fine here, as long as it holds no password.


def format_address(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _parse(url: str, base: Path) -> Endpoint:
    scheme, separator, rest = url.partition("://")
    scheme = scheme.lower()
    if not separator or scheme not in _PORTS:
        raise InputError("An endpoint is a URL such as cassandra://host:9042 or keyspaces://us-east-2.")
    authority, _, query = rest.partition("?")
    user, _, place = authority.rpartition("@")
    if ":" in user:
        raise _PasswordError(PASSWORD_REFUSED)
    place = place.removesuffix("/").lower()
    if "/" in place:
        raise InputError("An endpoint has no path. Name the keyspace with --keyspace or the playbook's keyspace key.")
    options = _options(query, _OPTIONS[scheme])
    ca, cert, key, bundle, cqlshrc = (
        _file(options.get(name), base) for name in ("ca", "cert", "key", "bundle", "cqlshrc")
    )
    names = _server_names(options.get("server_name"))
    if scheme == "keyspaces":
        hosts, region = _keyspaces_host_and_region(place, options.get("region"))
        if len(names) > 1 or not all(map(HOST_NAME.fullmatch, names)):
            raise InputError(
                "On a keyspaces:// endpoint, server_name= is one host name, such as the Region's endpoint."
            )
        return Endpoint(
            scheme,
            hosts,
            unquote(user) or None,
            True,
            ca,
            region=region,
            profile=options.get("profile"),
            server_names=names,
        )
    if key and not cert:
        raise InputError("key= is the private key of a client certificate, so it needs cert= too.")
    if options.get("tls", "true").lower() != "true":
        raise InputError("tls= can only be true. To connect without TLS, leave out tls=, ca= and cert=.")
    if bundle and "address_map" in options:
        raise InputError("A bundle says where its nodes are, so leave out address_map=.")
    tls = bool(ca or cert or names or bundle or "tls" in options)
    hosts = parse_hosts(place, _PORTS[scheme]) if place or not (bundle or cqlshrc) else _saved_hosts(bundle, cqlshrc)
    endpoint = Endpoint(scheme, hosts, unquote(user) or None, tls, ca, cert, key, options.get("dc"))
    address_map = _address_map(options.get("address_map"))
    return replace(endpoint, server_names=names, address_map=address_map, bundle=bundle, cqlshrc=cqlshrc)


def _saved_hosts(bundle: Path | None, cqlshrc: Path | None) -> tuple[Address, ...]:
    """Return the host of a URL that leaves it to a file."""
    if bundle:
        host, port = read_bundle(bundle).address
    else:
        assert cqlshrc
        settings = CqlshFile(cqlshrc, required=True)
        host, text = settings.hostname() or "127.0.0.1", settings.port() or str(_PORTS["cassandra"])
        port = int(text) if re.fullmatch("[0-9]{1,5}", text) else 0
    try:
        return parse_hosts(format_address((host.lower(), port)), port)
    except InputError:
        raise InputError(
            f"The host or the port in {bundle or cqlshrc} is not valid. Correct it, or put them in the URL."
        ) from None


def _server_names(text: str | None) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.split(",")) if text else ()
    if not all(name and name.isprintable() for name in names):
        raise InputError(
            "server_name= takes the name that the certificates carry, or several with commas between them."
        )
    return names


def _address_map(text: str | None) -> tuple[AddressMapping, ...]:
    mappings: dict[Address, AddressMapping] = {}
    for pair in text.lower().split(",") if text else ():
        sides = [_host(side, 0) for side in pair.split("=")]
        if len(sides) != 2 or sides[0] in mappings:
            raise InputError(
                "address_map= takes pairs of LISTED=REACHABLE with commas between them, and each listed address once, "
                "as in address_map=10.0.0.1=localhost:19042,10.0.0.2=localhost:29042."
            )
        mappings[sides[0]] = AddressMapping(*sides[0], *sides[1])
    return tuple(mappings.values())


def _options(query: str, known: tuple[str, ...]) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, _, value = pair.partition("=")
        name = name.lower()
        if name.startswith(("pass", "pwd", "secret")):
            raise _PasswordError(PASSWORD_REFUSED)
        if name not in known:
            raise InputError(f"This kind of endpoint has no option {name}. {did_you_mean(name, known)}")
        if name in options or not value:
            raise InputError(f"The option {name} needs exactly one value, as in {name}=VALUE.")
        options[name] = unquote(value)
    return options


def _file(name: str | None, base: Path) -> Path | None:
    if name is None:
        return None
    return Path.home() / name[2:] if name.startswith("~/") else (base / name).absolute()


def parse_hosts(place: str, port: int) -> tuple[Address, ...]:
    """Parse a comma-separated list of hosts. A host without a port uses the port of the host before it."""
    hosts: list[Address] = []
    for text in place.split(","):
        hosts.append(_host(text, hosts[-1][1] if hosts else port))
    return tuple(hosts)


def _host(text: str, usual_port: int) -> Address:
    match = _HOST.fullmatch(text.strip())
    if not match or not 0 < int(match["port"] or 1) < 65536:
        raise InputError("A host is written as name, name:port or [IPv6]:port, with a port from 1 to 65535.")
    try:
        return match["name"] or str(IPv6Address(match["ipv6"])), int(match["port"] or usual_port)
    except ValueError:
        raise InputError("Square brackets must hold an IPv6 address, as in [2001:db8::1]:9042.") from None


def _keyspaces_host_and_region(place: str, region: str | None) -> tuple[tuple[Address, ...], str]:
    hosts = (_regional_address(place),) if _REGION.fullmatch(place) else parse_hosts(place, _PORTS["keyspaces"])
    if len(hosts) > 1:
        raise InputError("A keyspaces:// endpoint takes one host. The service lists the others itself.")
    if named := _AWS_HOST.fullmatch(hosts[0][0]):
        if region not in (None, named["region"]):
            raise InputError(f"The endpoint is in {named['region']}, but region= says {region}. Remove one of them.")
        region = named["region"]
    if region is None:
        raise InputError("Name a region, as in keyspaces://us-east-2 or keyspaces://host:9142?region=us-east-2.")
    return hosts, region


def _regional_address(region: str) -> Address:
    if region in DUAL_STACK_ONLY:
        domain = "api.aws"
    else:
        domain = "amazonaws.com.cn" if region.startswith("cn-") else "amazonaws.com"
    return f"cassandra.{region}.{domain}", _PORTS["keyspaces"]
