"""What the coordinator's own work costs at the size of a large migration. No cluster is needed."""

import argparse
import asyncio
import json
import multiprocessing
import os
import resource
import threading
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa
import uvloop

from benchmarks.bench import hardware
from migrate.cluster.ring import TokenRange
from migrate.config.playbook import load_playbook
from migrate.engines import protocol
from migrate.engines.api import JobAssignment
from migrate.engines.coordinator.coordinator import Coordinator
from migrate.engines.coordinator.worker_connection import WorkerConnection
from migrate.engines.remote.tls import certificate_in, new_identity, tls_context
from migrate.engines.rpc import RpcConnection
from migrate.state import fingerprints, parquet
from migrate.state.journal import Journal, open_journal
from migrate.state.units import COPY, Cursor, Receipt, Task
from migrate.verify.join import differing, open_join

_SECONDS = 5
_ROWS_PER_FILE = 1_000_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"workers": 300, "tables": 200, "write-units": 1_000_000, "rows": 30_000_000}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    parser.add_argument("--only-join", action="store_true", help="measure nothing but the join")
    given = parser.parse_args()
    tasks = [Task(COPY, f"ks.t{number}") for number in range(given.tables)]
    with TemporaryDirectory() as name, open_journal(Path(name), "ks") as journal:
        figures: dict[str, Any] = {"hardware": hardware()}
        if not given.only_join:
            figures["journal"] = _journal(journal, tasks)
            figures["grants"] = uvloop.run(_grants(journal, tasks, given.workers, given.write_units))
        figures["join"] = _join(Path(name), given.rows)
    print(json.dumps(figures, indent=2))


def _journal(journal: Journal, tasks: list[Task]) -> dict[str, float]:
    """With as many ranges as a run is ever cut into, all under way."""
    counts = Counter(read=10**7, written=10**7, write_units=10**7, throttles=100, expiring=10**6)
    with journal.transaction():
        for task in tasks:
            journal.add_units(task, TokenRange(-(2**63), 2**63 - 1).split(16_384 // len(tasks) + 16))
            ids = {unit.id: Receipt(Cursor(0, (bytes(16), bytes(8))), counts) for unit, _ in journal.units(task)}
            journal.checkpoint(ids, [])
    began = time.process_time()
    units = sum(journal.tally(task).units for task in tasks)
    size = sum(path.stat().st_size for path in journal.folder.iterdir())
    return {"units": units, "megabytes": size / 1e6, "cpu_seconds_to_tally_all": time.process_time() - began}


async def _grants(journal: Journal, tasks: list[Task], workers: int, budget: int) -> dict[str, float]:
    """Another process plays the workers, which do nothing but ask and report, over TLS."""
    playbook = load_playbook(None, source="cassandra://127.0.0.1", keyspace="ks", write_units=budget)
    table = SimpleNamespace(has_counters=False)
    job: Any = SimpleNamespace(plan=SimpleNamespace(source=table, target=table))
    coordinator = Coordinator(
        journal, COPY, [JobAssignment(task, job, budget / len(tasks)) for task in tasks], playbook
    )
    identity = journal.directory / "identity.pem"
    identity.write_bytes(new_identity())
    context = tls_context(identity, server=True)
    context.load_verify_locations(cadata=certificate_in(identity))
    marks: list[tuple[float, float, int]] = []

    async def grant_and_count(table: str, units: int, accepted: int, throttled: int) -> int:
        grant = await coordinator.acquire_write_units(table, units, accepted, throttled)
        marks.append((time.monotonic(), time.process_time(), units))
        return grant

    async def admit(*streams: Any) -> None:
        link = RpcConnection(*streams)
        WorkerConnection(coordinator).attach(link)
        link.handle(protocol.ACQUIRE_WRITE_UNITS, grant_and_count)
        await link.serve()

    async with await asyncio.start_server(admit, "127.0.0.1", 0, ssl=context, backlog=workers) as server:
        port = server.sockets[0].getsockname()[1]
        process = multiprocessing.get_context("spawn").Process(target=_play, args=(port, identity, workers))
        process.start()
        await asyncio.to_thread(process.join)
    steady = [mark for mark in marks if marks[-1][0] - _SECONDS <= mark[0] <= marks[-1][0] - 1]
    seconds, cpu = (steady[-1][at] - steady[0][at] for at in (0, 1))
    granted = sum(units for *_, units in steady[1:]) / seconds
    return {"a_second": len(steady) / seconds, "share_of_budget": granted / budget, "cores": cpu / seconds}


def _play(port: int, identity: Path, workers: int) -> None:
    context = tls_context(identity, server=False)
    context.load_verify_locations(cadata=certificate_in(identity))

    async def write(link: RpcConnection, table: str) -> None:
        grant = 1
        while True:
            grant = await link.call(protocol.ACQUIRE_WRITE_UNITS, table, grant, grant, 0)

    async def beat(link: RpcConnection, ids: list[int]) -> None:
        while True:
            await link.call(protocol.HEARTBEAT, {id: Receipt(Cursor(0), Counter(read=1)) for id in ids}, Counter())
            await asyncio.sleep(0.5)

    async def play() -> None:
        links = [RpcConnection(*await asyncio.open_connection("127.0.0.1", port, ssl=context)) for _ in range(workers)]
        work = [asyncio.create_task(link.serve()) for link in links]
        for link in links:
            units = [(await link.call(protocol.NEXT_UNIT))[0] for _ in range(8)]
            work.append(asyncio.create_task(beat(link, [unit.id for unit in units])))
            work += [asyncio.create_task(write(link, table)) for table in {unit.task.table for unit in units}]
        await asyncio.sleep(_SECONDS + 3)
        os._exit(0)

    uvloop.run(play())


def _join(folder: Path, rows: int) -> dict[str, float]:
    """Of two equal sets of fingerprints, with 16-byte keys and no expiries."""
    random, paths = np.random.default_rng(0), []
    for number in range(rows // _ROWS_PER_FILE):
        keys = random.integers(0, 2**32, (_ROWS_PER_FILE, 5), np.uint32)
        keys[:, 0] = 16 << 24
        known = {
            "static": np.zeros(_ROWS_PER_FILE, bool),
            "counted": np.ones(_ROWS_PER_FILE, bool),
            "key": pa.Array.from_buffers(pa.binary(20), _ROWS_PER_FILE, [None, pa.py_buffer(keys)]),
            "hash": random.integers(0, 2**63, _ROWS_PER_FILE, np.uint64),
        }
        columns = [known.get(each.name, pa.nulls(_ROWS_PER_FILE, each.type)) for each in fingerprints.SCHEMA]
        paths.append(folder / f"{number}.parquet")
        parquet.write(paths[-1], fingerprints.SCHEMA, [pa.table(columns, fingerprints.SCHEMA.names)])
    spills, over = [0], threading.Event()

    def watch() -> None:
        while not over.wait(1):
            with suppress(FileNotFoundError):
                spills.append(sum(path.stat().st_size for path in folder.glob("join-*/**/*")))

    threading.Thread(target=watch, daemon=True).start()
    began = time.process_time()
    with open_join(folder) as join:
        for name in ("source", "target"):
            join.register(name, paths)
        assert not sum(map(len, join.suspects(differing("source", "target", hidden=True))))
    over.set()
    return {
        "rows_a_cpu_second": rows / (time.process_time() - began),
        "stored_bytes_a_row": sum(path.stat().st_size for path in paths) / rows,
        "spilled_bytes_a_row": max(spills) / rows,
        "peak_megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }


if __name__ == "__main__":
    main()
