"""Starts, restarts and removes local Cassandra nodes."""

import os
import re
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from itertools import cycle
from urllib.parse import quote, urlencode

from ruamel.yaml import YAML

from migrate.cluster.certificates import CertificateAuthority
from migrate.cluster.channel import Channel
from migrate.cluster.login import Login
from migrate.cluster.topology import read_peers
from migrate.config.endpoint import Endpoint
from migrate.config.follow import FollowSettings
from migrate.errors import IncompleteError
from migrate.rehearsal.local.container import Container, docker_answers
from migrate.rehearsal.local.jvm import Jvm
from migrate.rehearsal.local.spec import LOOPBACK, NodeAddress, NodeSpec, cassandra_yaml
from migrate.rehearsal.local.supervisor import NodeSupervisor
from migrate.rehearsal.local.tls import ClientCertificateFiles, encryption_options, issue_certificates

_START_SECONDS = 240


class LocalNode:
    """One Cassandra process and its data. Get one from `local_node`, `local_nodes` or `local_cluster`."""

    def __init__(
        self,
        spec: NodeSpec,
        address: NodeAddress,
        supervisor: NodeSupervisor,
        authority: CertificateAuthority,
        in_docker: bool,
    ) -> None:
        self.spec = spec
        self.host = address.host
        self.port = address.port
        self.folder = supervisor.folder
        self.certificates: ClientCertificateFiles | None = None
        self._process = Container(spec, supervisor, address) if in_docker else Jvm(spec, supervisor)
        self._started = False

        files = self.folder / "conf"
        files.mkdir()
        settings = cassandra_yaml(spec, address) | self._process.settings
        if spec.encrypted:
            self.certificates = issue_certificates(authority, self.host, self.folder, files)
            options = encryption_options(self._process.config_folder, spec.client_certificates)
            settings["client_encryption_options"] = options
        YAML(typ="safe").dump(settings, files / "cassandra.yaml")

    @property
    def url(self) -> str:
        """The endpoint, with the user and certificates that the node asks for."""
        query = {}
        if self.certificates:
            query["ca"] = self.certificates.ca
            if self.spec.client_certificates:
                query |= {"cert": self.certificates.cert, "key": self.certificates.key}
        url = f"cassandra://{'cassandra@' if self.spec.password else ''}{self.host}:{self.port}"
        return f"{url}?{urlencode(query, safe='/', quote_via=quote)}" if query else url

    @property
    def follow_settings(self) -> FollowSettings:
        """How a playbook's `follow` section reaches the commit log of this node, if it is a cluster by itself."""
        return self._process.follow_settings

    def stop(self, kill: bool = False) -> None:
        """Shuts the node down, or crashes it if `kill` is set. Its data and its port are kept for `start`."""
        if not self.spec.durable:
            raise ValueError("Only a node made with NodeSpec(durable=True) keeps its data when it is stopped.")
        self._process.stop(kill)

    def start(self) -> None:
        self._process.start()
        self._wait_until_ready()

    def restart(self, kill: bool = False) -> None:
        self.stop(kill)
        self.start()

    def _wait_until_ready(self) -> None:
        patterns = ["Startup complete"]
        if self.spec.password and not self._started and self.host == LOOPBACK:
            patterns.append("Created default superuser role")  # once in a cluster's life, by its first node
        self._wait_for(*patterns)
        self._started = True

    def _wait_for_peers(self, hosts: set[str]) -> None:
        """A node can log a peer as UP seconds before it learns the peer's tokens, and does not use it until then."""
        self._wait_until(lambda: self._peers_with_tokens() == hosts and all(map(self._sees_as_up, hosts)))

    def _peers_with_tokens(self) -> set[str]:
        login = Login(Endpoint.parse(self.url), "cassandra" if self.spec.password else None)
        try:
            with closing(Channel(login, "local node", (self.host, self.port))) as channel:
                peers = read_peers(channel.query, int(self.spec.version.partition(".")[0]), self.port)
        except IncompleteError:  # a login can fail while the nodes disagree on which of them holds the user
            return set()
        return {peer.address[0] for peer in peers if peer.tokens}

    def _sees_as_up(self, host: str) -> bool:
        """A peer that "is now part of the cluster" for a second time is down until it is logged as UP again."""
        return re.findall(rf"/{re.escape(host)}\b\S* is now (\w+)", self._process.log())[-1:] == ["UP"]

    def _wait_for(self, *log_patterns: str) -> None:
        self._wait_until(lambda: all(re.search(pattern, self._process.log()) for pattern in log_patterns))

    def _wait_until(self, is_ready: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _START_SECONDS
        while not is_ready():
            if not self._process.is_running():
                raise self._failure("stopped while starting")
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {_START_SECONDS} s")
            time.sleep(0.1)

    def _failure(self, what: str) -> IncompleteError:
        lines = [line[:300] for line in self._process.log().splitlines() if not line.startswith("\t")]
        return IncompleteError(
            f"The local Cassandra {self.spec.version} node {what}. Its log ends:\n" + "\n".join(lines[-8:])
        )


@contextmanager
def local_node(spec: NodeSpec | None = None) -> Iterator[LocalNode]:
    """Runs one node until the `with` block ends, and then deletes its data."""
    with local_nodes(spec or NodeSpec()) as (node,):
        yield node


@contextmanager
def local_nodes(*specs: NodeSpec) -> Iterator[list[LocalNode]]:
    """Runs a separate one-node cluster for each spec. They start in parallel."""
    in_docker = not os.environ.get("KEYSPACES_MIGRATE_NO_DOCKER") and docker_answers()
    with ExitStack() as stack:
        nodes = []
        for spec in specs:
            address = NodeAddress(LOOPBACK, _reserve_port(stack), _reserve_port(stack))
            nodes.append(
                LocalNode(
                    spec,
                    address,
                    stack.enter_context(closing(NodeSupervisor())),
                    CertificateAuthority(rsa_keys=True),
                    in_docker,
                )
            )
        for node in nodes:
            node._process.start()
        for node in nodes:
            node._wait_until_ready()
        yield nodes


@contextmanager
def local_cluster(
    spec: NodeSpec | None = None, size: int = 2, data_centers: Sequence[str] = (), first_flags: Sequence[str] = ()
) -> Iterator[list[LocalNode]]:
    """One cluster on 127.0.0.1, 127.0.0.2 and so on. It runs on Java, since containers do not share a loopback.

    Where `data_centers` are named, the nodes are placed in them in turn. `first_flags` are more Java flags for the
    first node alone, such as a JMX port.
    """
    spec = spec or NodeSpec()
    specs = cycle([replace(spec, data_center=name) for name in data_centers] or [spec])
    with ExitStack() as stack:
        ports, authority = (_reserve_port(stack), _reserve_port(stack)), CertificateAuthority(rsa_keys=True)
        nodes = []
        for number in range(1, size + 1):
            supervisor = stack.enter_context(closing(NodeSupervisor()))
            address = NodeAddress(f"127.0.0.{number}", *ports)
            own = next(specs)
            own = replace(own, java_flags=(*own.java_flags, *first_flags)) if number == 1 else own
            nodes.append(LocalNode(own, address, supervisor, authority, in_docker=False))
            nodes[-1].start()
        for node in nodes:
            node._wait_for_peers({peer.host for peer in nodes if peer is not node})
        yield nodes


def _reserve_port(stack: ExitStack) -> int:
    """Reserves a free port, so that the system gives it to nobody else while the node is starting or stopped.

    The socket that holds it never listens, so it accepts no connection, and the node can still bind the same port.
    """
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("", 0))
    port: int = holder.getsockname()[1]
    return port
