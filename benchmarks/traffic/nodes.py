"""Starts a local node whose full query log can be turned on, which takes `nodetool` and so a JMX port."""

import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from migrate.rehearsal.local import LocalNode, NodeSpec, local_node
from migrate.rehearsal.local.java import fetch_jars, find_java

_PACKAGES = ("jdk.internal.ref", "jdk.internal.misc", "sun.nio.ch", "java.io", "java.nio")
_EXPORTS = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _PACKAGES]


@contextmanager
def node_with_nodetool(version: str) -> Iterator[tuple[LocalNode, Callable[..., None]]]:
    """Yield the node, and a function that runs `nodetool` against it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    flags = (f"-Dcassandra.jmx.local.port={port}", "-Dorg.apache.cassandra.disable_mbean_registration=false")
    spec = NodeSpec(version, heap="512m", java_flags=flags)
    java = find_java(spec.release.javas, "nodetool").program
    jars = os.pathsep.join(map(str, fetch_jars(spec.release.coordinates)))

    def nodetool(*arguments: object) -> None:
        options = ["-Xmx128m", "-XX:TieredStopAtLevel=1", f"-Duser.home={node.folder}", *_EXPORTS]
        command = [java, *options, "org.apache.cassandra.tools.NodeTool", "-h", node.host, "-p", port, *arguments]
        subprocess.run(list(map(str, command)), check=True, env=os.environ | {"CLASSPATH": jars})

    os.environ["KEYSPACES_MIGRATE_NO_DOCKER"] = "1"
    with local_node(spec) as node:
        yield node, nodetool
