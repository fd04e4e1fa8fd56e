"""Compares the rates that `assess --observe` measures on three nodes at RF 3 with those that a driver sent.

python -m benchmarks.traffic.observe [VERSION]
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from cassandra import ConsistencyLevel
from cassandra.cluster import Cluster

from migrate.rehearsal.local import NodeSpec, local_cluster

_SECONDS, _TICKS_A_SECOND = 20, 20
_TICK = [  # each is sent this many times in a tick
    ("INSERT INTO ks.a (k, v) VALUES (?, 'x')", "LOCAL_QUORUM", 3),
    ("SELECT * FROM ks.a WHERE k = ?", "LOCAL_QUORUM", 1),
    ("UPDATE ks.b SET v = 'y' WHERE k = ?", "LOCAL_QUORUM", 1),
    ("SELECT * FROM ks.b WHERE k = ?", "LOCAL_ONE", 2),
]


def main(version: str = "5.0") -> None:
    with (
        TemporaryDirectory() as folder,
        local_cluster(NodeSpec(version, heap="512m"), size=3) as nodes,
        Cluster([nodes[0].host], nodes[0].port, connect_timeout=60, control_connection_timeout=60) as cluster,
    ):
        session = cluster.connect()
        session.default_timeout = 60
        session.execute("CREATE KEYSPACE ks WITH replication = {'class': 'SimpleStrategy', 'replication_factor': 3}")
        for table in "ab":
            session.execute(f"CREATE TABLE ks.{table} (k int PRIMARY KEY, v text)")
        statements = []
        for text, level, times in _TICK:
            prepared = session.prepare(text)
            prepared.consistency_level = ConsistencyLevel.name_to_value[level]
            statements += [prepared] * times
        flags = ["--source", nodes[0].url, "--observe", str(_SECONDS), "--dir", folder, "--json"]
        command = [Path(sys.executable).with_name("keyspaces-migrate"), "assess", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            began, tick = time.monotonic(), 0
            while process.poll() is None:
                for statement in statements:
                    session.execute_async(statement, [tick % 500])
                tick += 1
                time.sleep(max(began + tick / _TICKS_A_SECOND - time.monotonic(), 0))
            found = json.loads(process.stdout.read())
    print(found["rates"])
    for table in found["tables"]:
        for kind, is_read in (("writes", False), ("reads", True)):
            own = (times for text, _, times in _TICK if table["name"] in text and text.startswith("SELECT") == is_read)
            sent, measured = sum(own) * _TICKS_A_SECOND, table[f"{kind}_per_second"]
            print(f"{table['name']} {kind}: sent {sent}, measured {measured} ({measured / sent - 1:+.1%})")
        print(f"{table['name']} read units a second: {table['read_units_per_second']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
