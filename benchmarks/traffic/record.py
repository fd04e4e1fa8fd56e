"""Has real nodes log the tests' application: `python -m benchmarks.traffic.record 4.1 5.0`."""

import gzip
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from cassandra.cluster import Cluster

from benchmarks.traffic.nodes import node_with_nodetool
from tests.querylog.application import KEYSPACE, LOGS, TABLES, Sender, requests

_PROTOCOLS = {"4.1": 4, "5.0": 5}  # the options of a request are laid out differently in each


def record(version: str) -> None:
    with (
        TemporaryDirectory() as folder,
        node_with_nodetool(version) as (node, nodetool),
        Cluster([node.host], node.port, protocol_version=_PROTOCOLS[version]) as cluster,
    ):
        session = cluster.connect()
        replication = "{'class': 'SimpleStrategy', 'replication_factor': 1}"
        for statement in (f"CREATE KEYSPACE {KEYSPACE} WITH replication = {replication}", f"USE {KEYSPACE}", *TABLES):
            session.execute(statement, timeout=60)
        nodetool("enablefullquerylog", "--path", folder)
        session.execute("SELECT * FROM system.local")
        sender = Sender(session)
        for request in requests():
            sender.send(request)
        nodetool("disablefullquerylog")
        (file,) = Path(folder).glob("*.cq4")
        content = file.read_bytes().rstrip(b"\0") + bytes(4096)  # the rest of its 80 MiB is zeros too
        (LOGS / f"{version}.cq4.gz").write_bytes(gzip.compress(content, mtime=0))


if __name__ == "__main__":
    for each in sys.argv[1:]:
        record(each)
