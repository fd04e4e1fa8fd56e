"""Measure the commit-log reader and the feed, and print a table in Markdown.

The costs come from a simulation. This process writes the logs, in Cassandra's format and at its pace of markers,
and real readers and the real feed read them. A real node supplies only the schema. The lag is of that node.
"""

import statistics
import threading
import time
import uuid
from argparse import ArgumentParser
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import patch
from urllib.parse import urlsplit

import psutil

from benchmarks.bench import hardware
from migrate import clock
from migrate.feeds.commit_log import cluster_watch
from migrate.rehearsal.local import local_node
from tests.feeds.following import drain, following
from tests.feeds.made_up_log import MadeUpLog, entry, upsert
from tests.support.commit_logs import follow_section, readers_in
from tests.support.nodes import Cassandra, driver_session

_MARKER_SECONDS = 0.1
_COLUMNS = [f"column_{number}".encode() for number in range(5)]


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.commit_log", description=__doc__)
    parser.add_argument("--node", help="the URL of a node that runs on this machine's Java; default: start one")
    parser.add_argument("--seconds", type=float, default=10, help="of each measurement")
    parser.add_argument("--nodes", type=int, default=60, help="in the larger simulated cluster")
    options = parser.parse_args()
    with ExitStack() as stack:
        address = urlsplit(options.node or stack.enter_context(local_node()).url)
        session = stack.enter_context(driver_session(SimpleNamespace(host=address.hostname, port=address.port)))
        node, keyspace, table_id = (
            Cassandra(address.hostname, address.port, session),
            f"b{uuid.uuid4().hex}",
            uuid.uuid4(),
        )
        node.create_keyspace(keyspace)
        stack.callback(session.execute, f"DROP KEYSPACE {keyspace}")
        columns = "".join(f"{name.decode()} text, " for name in _COLUMNS)
        session.execute(
            f"CREATE TABLE {keyspace}.t (a uuid, c bigint, {columns} PRIMARY KEY (a, c)) WITH id = {table_id}"
        )

        print(f"Measured on {hardware()}.\n")
        print("| Simulated nodes | Changed rows a second | A reader with its relay | The feed | Rows per CPU-second |")
        print("|---|---|---|---|---|")
        for nodes, rate in ((1, 5000), (3, 40_000), (options.nodes, 40_000)):
            print(_simulate(node, keyspace, table_id.bytes, nodes, rate, options.seconds), flush=True)
        print(_lag(node, keyspace, options.seconds))


def _simulate(node: Cassandra, keyspace: str, table_id: bytes, nodes: int, rate: int, seconds: float) -> str:
    """Each row goes to three replicas, where there are three."""
    read_replicas, per_marker = cluster_watch.read_replicas, int(rate * _MARKER_SECONDS)

    def simulated_replicas(*arguments):
        real = read_replicas(*arguments)
        (model,) = real.nodes.values()
        members = {f"n{number}": replace(model, host_id=f"n{number}") for number in range(nodes)}
        return replace(real, nodes=members, addresses={name: name for name in members})

    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory()))
        logs = [MadeUpLog(folder / f"n{number}" / "commitlog", int(time.time() * 1000)) for number in range(nodes)]
        for log in logs:
            (log.folder.parent / "data" / keyspace / f"t-{table_id.hex()}").mkdir(parents=True)
            (log.folder.parent / "hints").mkdir()
        # Ten rounds of different rows are enough, because the feed remembers nothing from one call to the next.
        rounds = [[_row(table_id) for _ in range(per_marker)] for _ in range(10)]
        shares = [[b"".join(rows[first::nodes]) for first in range(nodes)] for rows in rounds]
        markers = int(seconds / _MARKER_SECONDS)

        def write() -> None:
            began = time.monotonic()
            for marker in range(markers):
                time.sleep(max(began + marker * _MARKER_SECONDS - time.monotonic(), 0))
                for index, log in enumerate(logs):
                    log.add(b"".join(shares[marker % 10][index - back] for back in range(min(3, nodes))))
            writing.append(time.thread_time())

        stack.enter_context(patch.object(cluster_watch, "read_replicas", simulated_replicas))
        section = {"shell": [], "commitlog": f"{folder}/{{address}}/commitlog", "spool": str(folder / "spool")}
        feed = stack.enter_context(following(node, keyspace, ["t"], section))
        reader = readers_in(folder / "spool")[0]
        processes = [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == reader.cwd()]
        writing: list[float] = []
        began, own_before, theirs_before = time.monotonic(), time.process_time(), _cpu(processes)
        threading.Thread(target=write).start()
        notices = 0
        while notices < markers * per_marker * min(3, nodes):
            changes = feed.take(1, 20_000)
            assert not changes.gaps, changes.gaps
            feed.acknowledge(changes.position)
            notices += changes.writes
        wall, own = time.monotonic() - began, time.process_time() - own_before
        while not writing:
            time.sleep(0.01)
        own, theirs = own - writing[0], _cpu(processes) - theirs_before
        megabytes = sum(each.memory_info().rss for each in processes) / 1e6
    rows = markers * per_marker
    return (
        f"| {nodes} | {rows / wall:,.0f} | {theirs / wall:.1%} of a core, {megabytes:.0f} MB "
        f"| {own / wall:.0%} of a core | {rows / own:,.0f} |"
    )


def _row(table_id: bytes) -> bytes:
    return entry(upsert(table_id, uuid.uuid4().bytes, bytes(range(65, 85)), bytes(8), _COLUMNS))


def _cpu(processes: list[psutil.Process]) -> float:
    return sum(sum(each.cpu_times()[:2]) for each in processes)


def _lag(node: Cassandra, keyspace: str, seconds: float) -> str:
    lags, until = [], time.monotonic() + seconds
    with TemporaryDirectory() as folder, following(node, keyspace, ["t"], follow_section(folder, node)) as feed:
        while time.monotonic() < until:
            time.sleep(0.013 * (len(lags) % 8))  # so that writes fall anywhere between two markers
            node.session.execute(f"INSERT INTO {keyspace}.t (a, c) VALUES (uuid(), 1)")
            acknowledged = clock.now()
            assert len(drain(feed).tables["t"].rows) == 1
            lags.append(1000 * (clock.now() - acknowledged))
    return (
        f"\nOn a real node, the feed was complete up to a write {statistics.median(lags):.0f} ms after it at the "
        f"median, and {max(lags):.0f} ms at most, over {len(lags)} writes."
    )


if __name__ == "__main__":
    main()
