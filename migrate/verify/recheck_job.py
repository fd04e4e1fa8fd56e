"""Looking at suspects again, on both sides."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from migrate.cql.batch import Batch
from migrate.cql.kernels import Bools, Ints
from migrate.engines.worker import Worker
from migrate.load.lookup import Chunk, Lookup
from migrate.load.reader import Reader
from migrate.load.send import StaleReadError
from migrate.load.side import Side
from migrate.plan.table_plan import TablePlan
from migrate.state.units import KeyList, Receipt, WorkUnit
from migrate.verify import suspects
from migrate.verify.compare import Comparison, Spread

CONFIRMED, UNSETTLED = "confirmed", "unsettled"
_READ_ERROR_SECONDS = 2


@dataclass(frozen=True)
class RecheckJob:
    """Reads suspects on both sides. A difference is confirmed once neither has changed for `steady_seconds`."""

    plan: TablePlan
    source: Side
    target: Side
    steady_seconds: float

    def start(self, worker: Worker) -> Rechecker:
        return Rechecker(self, worker)


@dataclass(frozen=True)
class Look:
    comparison: Comparison
    original: Batch  # the source's rows before any transform
    origins: Ints  # for each row of the comparison's source batch, its row in `original`
    began: float
    steady: Bools
    seen: dict[str, np.ndarray]  # the columns of a suspect that say what this look found


class Rechecker:
    def __init__(self, job: RecheckJob, worker: Worker) -> None:
        self._job = job
        self._source = Lookup(Reader(worker, job.source))
        self._target = Lookup(Reader(worker, job.target))

    async def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        assert isinstance(unit.work, KeyList)
        for chunk in self._source.chunks(unit.work, unit.cursor, self._target):
            while True:
                receipt = Receipt(chunk.cursor)
                with suppress(StaleReadError):
                    await self._handle(chunk, await self._look(chunk, receipt), receipt)
                    break
            receipt.counts["read"] += len(chunk.keys)
            yield receipt
        yield Receipt(done=True)

    async def _handle(self, chunk: Chunk, look: Look, receipt: Receipt) -> None:
        differs = look.comparison.differs
        for kind, picked in ((CONFIRMED, differs & look.steady), (UNSETTLED, differs & ~look.steady)):
            if picked.any():
                receipt.output(kind, _described(chunk, look, np.flatnonzero(picked)))

    async def _look(self, chunk: Chunk, receipt: Receipt) -> Look:
        job, count = self._job, len(chunk.keys)
        began = time.time()
        ours, theirs = await asyncio.gather(
            *(side.find(chunk.static, chunk.keys) for side in (self._source, self._target))
        )
        receipt.counts.update(ours.counts)
        batch, origins = job.plan.apply(ours.batch)
        reached = ours.reached if chunk.static else ours.places[origins]
        source = Spread.of(count, batch, ours.places[origins], reached)
        target = Spread.of(count, theirs.batch, theirs.places, theirs.reached)
        timed = np.array([self._timed(column.name) for column in batch.part.values], bool)
        markers = job.source.sees_future and job.target.sees_future
        comparison = Comparison(source, target, timed, markers, time.time())

        hidden = job.target.unreadable, job.source.unreadable
        readable = [
            each.name not in hidden[0] and job.plan.origin(each.name) not in hidden[1] for each in batch.part.values
        ]
        seen: dict[str, np.ndarray] = {}
        same = chunk.entries["since"].is_valid().to_numpy()
        for name, side in (("source", source), ("target", target)):
            seen[f"{name}_hash"], seen[f"{name}_expiry"] = side.state(readable)
            hashes, expiries = (chunk.entries[f"{name}_{what}"].fill_null(0).to_numpy() for what in ("hash", "expiry"))
            same = same & (hashes == seen[f"{name}_hash"])
            same &= np.abs(expiries - seen[f"{name}_expiry"]) <= _READ_ERROR_SECONDS
        seen["since"] = np.where(same, chunk.entries["since"].fill_null(0).to_numpy(), time.time())
        steady = (same & (began - seen["since"] >= job.steady_seconds)) | (job.steady_seconds == 0)
        return Look(comparison, ours.batch, origins, began, steady, seen)

    def _timed(self, name: str) -> bool:
        return self._job.target.knows_expiry_of(name) and self._job.source.knows_expiry_of(self._job.plan.origin(name))


def _described(chunk: Chunk, look: Look, keys: Ints) -> pa.Table:
    comparison, part = look.comparison, look.comparison.target.batch.part
    columns = {
        "kind": [comparison.kind(key) for key in keys],
        "primary_key": [part.describe(chunk.keys.row(key)) for key in keys],
        "columns": [comparison.columns(key) for key in keys],
        "counted": [comparison.counted(key) for key in keys],
        **{name: chunk.entries[name].take(keys) for name in ("static", "key", "rewrite")},
        **{name: values[keys] for name, values in look.seen.items()},
    }
    return pa.table(columns, schema=suspects.SCHEMA)
