"""An application that sends a steady mix of writes from a process of its own, and measures when they reach the
target."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from multiprocessing.connection import Connection as Pipe
from pathlib import Path
from random import Random

from migrate.wire import frames, messages
from migrate.wire.connection import Connection
from migrate.wire.frames import Consistency, Opcode
from migrate.wire.messages import ReadRequest

ROWS_PER_PARTITION = 10
SCHEMA = (
    "CREATE TABLE {ks}.events (id bigint, at int, kind text, payload blob, tags set<text>, PRIMARY KEY (id, at))",
    "CREATE TABLE {ks}.totals (id bigint PRIMARY KEY, n counter)",
)
INSERT = "INSERT INTO {ks}.events (id, at, kind, payload) VALUES (?, ?, 'new', ?)"
# Each statement with its share, and the kinds of its values.
_MIX = {
    INSERT: (50, "id at payload"),
    "UPDATE {ks}.events SET payload = ? WHERE id = ? AND at = ?": (25, "payload id at"),
    "UPDATE {ks}.events USING TTL 86400 SET kind = 'seen' WHERE id = ? AND at = ?": (5, "id at"),
    "UPDATE {ks}.events SET tags = tags + {{'late'}} WHERE id = ? AND at = ?": (5, "id at"),
    "UPDATE {ks}.totals SET n = n + 1 WHERE id = ?": (5, "hot"),
    "DELETE FROM {ks}.events WHERE id = ? AND at = ?": (9, "id at"),
    "DELETE FROM {ks}.events WHERE id = ? AND at > ?": (1, "id at"),
}
_TICK_SECONDS, _PROBE_SECONDS, _POLL_SECONDS = 0.01, 0.1, 0.02

Address = tuple[str, int]


@dataclass(frozen=True)
class Load:
    """It writes unless the file `frozen` exists. While the file `probing` does, it also measures the lag."""

    source: Address
    target: Address
    keyspace: str
    rows: int
    writes_per_second: int
    folder: Path

    def run(self, results: Pipe) -> None:
        """Ends when the file `switched` appears, and sends the time of the last write, the rate and the lags."""
        results.send(asyncio.run(self._run()))

    async def _run(self) -> tuple[float, float, list[float]]:
        source, target = [await Connection.open(address, 4) for address in (self.source, self.target)]
        random, lags = Random(0), list[float]()
        ids = {cql: (await source.prepare(cql.format(ks=self.keyspace))).id for cql in _MIX}
        weights = [share for share, _ in _MIX.values()]
        values: dict[str, Callable[[], bytes]] = {
            "id": lambda: random.randrange(self.rows // ROWS_PER_PARTITION).to_bytes(8),
            "at": lambda: random.randrange(ROWS_PER_PARTITION).to_bytes(4),
            "payload": lambda: random.randbytes(150),
            "hot": lambda: random.randrange(100).to_bytes(8),
        }
        frozen, writing, probes = self.folder / "frozen", self.folder / "writing", set[asyncio.Task[None]]()
        last_write = probed_at = due = time.time()
        sent, seconds, numbers = 0, 0.0, count(1)
        while not (self.folder / "switched").exists():
            began = time.time()
            writing.touch()
            if not frozen.exists():
                chosen = random.choices(list(_MIX), weights, k=round(self.writes_per_second * _TICK_SECONDS))
                rows = [(ids[cql], [values[kind]() for kind in _MIX[cql][1].split()]) for cql in chosen]
                if began > probed_at + _PROBE_SECONDS and (self.folder / "probing").exists():
                    probed_at, key = began, (-next(numbers)).to_bytes(8, signed=True)
                    await _execute(source, ids[INSERT], [key, bytes(4), b""])
                    probes.add(asyncio.create_task(self._measure_lag(target, key, lags)))
                await asyncio.gather(*(_execute(source, *row) for row in rows))
                last_write, sent = time.time(), sent + len(rows)
            writing.unlink()
            due = max(due + _TICK_SECONDS, time.time() - 1)
            await asyncio.sleep(due - time.time())
            seconds += (time.time() - began) * (last_write > began)
        await asyncio.gather(*probes)
        return last_write, sent / seconds, lags

    async def _measure_lag(self, target: Connection, key: bytes, lags: list[float]) -> None:
        began, cql = time.monotonic(), f"SELECT at FROM {self.keyspace}.events WHERE id = ?"
        while not (await target.read(cql, ReadRequest([key]))).count:
            await asyncio.sleep(_POLL_SECONDS)
        lags.append(time.monotonic() - began)


async def _execute(connection: Connection, statement: bytes, values: list[bytes]) -> None:
    options = frames.short(Consistency.LOCAL_QUORUM) + b"\1" + frames.counted(map(frames.value, values))
    messages.open_reply(await connection.request(Opcode.EXECUTE, frames.short_bytes(statement) + options))
