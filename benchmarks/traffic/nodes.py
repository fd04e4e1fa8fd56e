"""Starts a local node whose full query log can be turned on, which takes `nodetool` and so a JMX port."""

import os
import socket
import subprocess
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from subprocess import DEVNULL

from migrate.rehearsal.local import LocalNode, NodeSpec, local_node
from migrate.rehearsal.local.java import fetch_jars, find_java

_PACKAGES = ("jdk.internal.ref", "jdk.internal.misc", "sun.nio.ch", "java.io", "java.nio")
_EXPORTS = [f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in _PACKAGES]


def with_nodetool(spec: NodeSpec) -> tuple[tuple[str, ...], Callable[..., None]]:
    """Return the Java flags that give one node a JMX port, and a function of that node and `nodetool`'s arguments."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def nodetool(node: LocalNode, *arguments: object) -> None:
        java = find_java(spec.release.javas, "nodetool").program
        jars = os.pathsep.join(map(str, fetch_jars(spec.release.coordinates)))
        options = ["-Xmx128m", "-XX:TieredStopAtLevel=1", f"-Duser.home={node.folder}", *_EXPORTS]
        command = [java, *options, "org.apache.cassandra.tools.NodeTool", "-h", node.host, "-p", port, *arguments]
        subprocess.run(list(map(str, command)), check=True, env=os.environ | {"CLASSPATH": jars}, stdout=DEVNULL)

    return (f"-Dcassandra.jmx.local.port={port}", "-Dorg.apache.cassandra.disable_mbean_registration=false"), nodetool


@contextmanager
def node_with_nodetool(version: str) -> Iterator[tuple[LocalNode, Callable[..., None]]]:
    """Yield the node, and a function that runs `nodetool` against it."""
    flags, nodetool = with_nodetool(spec := NodeSpec(version, heap="512m"))
    os.environ["KEYSPACES_MIGRATE_NO_DOCKER"] = "1"
    with local_node(replace(spec, java_flags=flags)) as node:
        yield node, partial(nodetool, node)
