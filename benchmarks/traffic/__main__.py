"""Measures the audit of a query log and its replay, as commands, in CPU-seconds and peak memory.

python -m benchmarks.traffic audit --gigabytes 1 [--literals]
python -m benchmarks.traffic replay --backend cassandra://127.0.0.1:9042 --rate 10000
"""

import json
import os
import random
import struct
import subprocess
import sys
import uuid
from argparse import ArgumentParser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from migrate.cluster.login import Login
from migrate.cluster.session import Session
from migrate.config.endpoint import Endpoint
from tests.querylog.writer import START_MS, header, record

_COMMAND = Path(sys.executable).with_name("keyspaces-migrate")
_KEYSPACE, _TABLES, _NODES, _PATTERN = f"traffic_{os.getpid()}", 10, 3, 20_000
_DDL = [
    f"CREATE KEYSPACE {_KEYSPACE} WITH replication = {{'class': 'SimpleStrategy', 'replication_factor': 1}}",
    *(
        f"CREATE TABLE {_KEYSPACE}.t{table} (k uuid, c int, at timestamp, body text, PRIMARY KEY (k, c))"
        for table in range(_TABLES)
    ),
]
_KEY = bytes.fromhex("feedfacecafebeef")  # starts each bound key; the other half is drawn anew for each request


def _pattern(literals: bool, reads: float) -> Iterator[bytes]:
    """Reads, and writes of which two thirds are inserts, a sixth updates, and a sixth logged batches of three."""
    draw = random.Random(0)

    def member(text: str) -> tuple[str, list[bytes]]:
        key, row, body = uuid.UUID(bytes=_KEY + draw.randbytes(8)), draw.randrange(1000), "x" * draw.randrange(200)
        values = {"k": key, "c": row, "at": START_MS + row, "body": f"'{body}'"}
        encoded = {
            "k": key.bytes,
            "c": struct.pack(">i", row),
            "at": struct.pack(">q", START_MS),
            "body": body.encode(),
        }
        text = text.replace("TABLE", f"t{draw.randrange(_TABLES)}")
        if literals:
            return text.format(**values), []
        names = sorted((name for name in values if f"{{{name}}}" in text), key=lambda name: text.index(f"{{{name}}}"))
        return text.format(**dict.fromkeys(values, "?")), [encoded[name] for name in names]

    insert = "INSERT INTO TABLE (k, c, at, body) VALUES ({k}, {c}, {at}, {body})"
    for _ in range(_PATTERN):
        if draw.random() < reads:
            texts = ["SELECT at, body FROM TABLE WHERE k = {k} AND c = {c}"]
        else:
            texts = draw.choice(
                [*[[insert]] * 4, ["UPDATE TABLE SET body = {body} WHERE k = {k} AND c = {c}"], [insert] * 3]
            )
        yield record(START_MS + 1, *map(member, texts), batch="LOGGED" if texts[1:] else None, keyspace=_KEYSPACE)


def _write_logs(folder: Path, pattern: bytes, repeats: int, rate: float) -> None:
    """Repeat the pattern in a file for each node, with new times and new bound keys."""

    def places(marker: bytes) -> np.ndarray:
        ends = np.cumsum([len(piece) + len(marker) for piece in pattern.split(marker)[:-1]], dtype=np.int64)
        return ends[:, None] + np.arange(8)

    data, times, keys = np.frombuffer(bytearray(pattern), np.uint8), places(b"query-start-time\xa7"), places(_KEY)
    draw = np.random.default_rng(0)
    for node in range(_NODES):
        (folder / f"node{node}").mkdir()
        with (folder / f"node{node}" / "log.cq4").open("wb") as file:
            file.write(header(0))
            for repeat in range(repeats):
                ms = START_MS + node + (repeat * _PATTERN + np.arange(_PATTERN)) * 1000 * _NODES / rate
                data[times] = ms.astype("<i8").view(np.uint8).reshape(-1, 8)
                data[keys] = draw.integers(0, 256, keys.shape, np.uint8)
                file.write(data)


def _measure(
    step: str, log: Path, other: object, *, api: bool, env: dict[str, str] | None = None
) -> tuple[dict, float, float]:
    """Return the step's JSON, its CPU-seconds and its peak memory in MB. `other` is the schema or the target."""
    words = ["--query-log", log, "--schema"] if step == "audit" else [log, "--target"]
    command = [_COMMAND, step, *words, other, "--json"]
    if api:
        command = [sys.executable, "-m", "benchmarks.scripts.through_api", step, log, other]
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | (env or {})) as process:
        output = json.loads(process.stdout.read())
        usage = os.wait4(process.pid, 0)[2]
    return output, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


@contextmanager
def _rehearsal(backend: str) -> Iterator[dict]:
    """A rehearsal target that stores no row, so that the client is measured alone."""
    with Session(Login(Endpoint.parse(backend)), "backend") as session:
        for statement in _DDL:
            session.query(statement)
        command = [_COMMAND, "rehearse", "--backend", backend, "--discard", "--json"]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
            try:
                yield json.loads(process.stdout.readline())
            finally:
                process.terminate()
                process.communicate()
                session.query(f"DROP KEYSPACE {_KEYSPACE}")


def main() -> None:
    parser = ArgumentParser(prog="python -m benchmarks.traffic", description=__doc__)
    parser.add_argument("command", choices=["audit", "replay"])
    parser.add_argument("--gigabytes", type=float, default=1, help="the size of the log to audit")
    parser.add_argument("--literals", action="store_true", help="write the values into the statements")
    parser.add_argument("--api", action="store_true", help="call the Python API instead of the command")
    parser.add_argument("--backend", help="a Cassandra node, for the rehearsal target's schema")
    parser.add_argument("--rate", type=int, default=10_000, help="requests a second in the log")
    parser.add_argument("--seconds", type=int, default=30, help="the length of the log to replay")
    options = parser.parse_args()
    with TemporaryDirectory() as name:
        folder, is_audit = Path(name), options.command == "audit"
        pattern = b"".join(_pattern(options.literals, reads=0.4 if is_audit else 0))
        repeats = options.gigabytes * 1e9 / len(pattern) if is_audit else options.seconds * options.rate / _PATTERN
        _write_logs(folder, pattern, max(round(repeats / _NODES), 1), options.rate)
        size = sum(each.stat().st_size for each in folder.rglob("*.cq4"))
        if is_audit:
            (folder / "schema.cql").write_text(";\n".join(_DDL))
            output, cpu, memory = _measure("audit", folder, folder / "schema.cql", api=options.api)
            output = {key: output["traffic"][key] for key in ("requests", "refused", "unchecked", "unread")}
        else:
            with _rehearsal(options.backend) as ready:
                output, cpu, memory = _measure("replay", folder, ready["target"], api=options.api, env=ready["env"])
            output.pop("statements")
    figures = {
        "gigabytes": size / 1e9,
        "cpu_seconds": cpu,
        "per_cpu_second": output["requests"] / cpu,
        "peak_mb": memory,
    }
    print(json.dumps(output | {key: round(value, 2) for key, value in figures.items()}))


if __name__ == "__main__":
    main()
