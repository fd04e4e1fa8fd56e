"""Compares the rates that `assess --observe` measures on three nodes at RF 3 with those that a driver saw answered.

python -m benchmarks.traffic.observe [VERSION]
"""

import json
import subprocess
import sys
import threading
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from cassandra import ConsistencyLevel
from cassandra.cluster import Cluster

from migrate.rehearsal.local import NodeSpec, local_cluster

_SECONDS, _TICKS_A_SECOND = 30, 10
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
        answered: list[tuple[float, str]] = []
        stopping = threading.Event()

        def send() -> None:
            """A tick waits for its answers, so that a slow cluster gets fewer requests and builds no backlog."""
            while not stopping.wait(1 / _TICKS_A_SECOND):
                futures = [session.execute_async(each, [len(answered) % 500]) for each in statements]
                for statement, future in zip(statements, futures, strict=True):
                    future.result()
                    answered.append((time.monotonic(), statement.query_string))

        sender = threading.Thread(target=send)
        sender.start()
        flags = ["--source", nodes[0].url, "--observe", str(_SECONDS), "--rows", "1", "--dir", folder, "--json"]
        command = [Path(sys.executable).with_name("keyspaces-migrate"), "assess", *flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            next(line for line in process.stderr if line.startswith(b"Counting"))
            began = time.monotonic()
            found = json.loads(process.communicate()[0])
        stopping.set()
        sender.join()
    print(found["rates"])
    seconds = found["rates"]["seconds"]
    during = [text for at, text in answered if began <= at < began + seconds]
    for table in found["tables"]:
        for kind, is_read in (("writes", False), ("reads", True)):
            sent = sum(table["name"] in text and text.startswith("SELECT") == is_read for text in during) / seconds
            measured = table[f"{kind}_per_second"]
            print(f"{table['name']} {kind}: answered {sent:.2f}, measured {measured} ({measured / sent - 1:+.1%})")
        print(f"{table['name']} read units a second: {table['read_units_per_second']}")


if __name__ == "__main__":
    main(*sys.argv[1:])
