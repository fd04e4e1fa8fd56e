"""The job that reads suspects again on both sides, to tell real differences from writes that were under way."""

from __future__ import annotations

from collections.abc import AsyncGenerator
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from migrate import clock
from migrate.config.choices import UnknownTtl
from migrate.cql.batch import TablePart
from migrate.cql.kernels import Bools, Ints
from migrate.engines.api import Worker
from migrate.load.read.by_key import KeyChunk, KeyReader
from migrate.load.read.reader import TableReader
from migrate.load.side import TableSide
from migrate.load.write.sender import StaleReadError
from migrate.plan.table_plan import TablePlan
from migrate.state.counts import Count
from migrate.state.fingerprints import value_hashes
from migrate.state.units import KeyList, Receipt, WorkUnit
from migrate.verify import suspects
from migrate.verify.compare import DIFFERENT, MISSING, AlignedRows, Comparison
from migrate.verify.tracing import Traced, trace

CONFIRMED, UNSETTLED = "confirmed", "unsettled"
_READ_ERROR_SECONDS = 2


@dataclass(frozen=True)
class RecheckJob:
    """Reads suspects on both sides. A difference is confirmed once neither has changed for `steady_seconds`."""

    plan: TablePlan
    source: TableSide
    target: TableSide
    steady_seconds: float

    def start(self, worker: Worker) -> Rechecker:
        return Rechecker(self, worker)


@dataclass(frozen=True)
class Recheck:
    """What one read of a chunk of suspects has found."""

    comparison: Comparison
    traced: Traced
    began: float
    steady: Bools  # the keys whose rows have not changed on either side for long enough
    seen: dict[str, np.ndarray]  # the columns of a suspect that the next read compares with


class Rechecker:
    """Runs a `RecheckJob`. It sorts the keys that differ into those that are confirmed and those to read again."""

    def __init__(self, job: RecheckJob, worker: Worker) -> None:
        self._job = job
        self._source = KeyReader(TableReader(worker, job.source), chunked=True)
        self._target = KeyReader(TableReader(worker, job.target), chunked=True)

    async def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        assert isinstance(unit.work, KeyList)
        async for receipt in self._target.in_chunks(unit.work, unit.cursor, self._check, self._source):
            yield receipt
        yield Receipt(done=True)

    async def _check(self, chunk: KeyChunk) -> Receipt:
        while True:
            receipt = Receipt(chunk.cursor)
            receipt.counts[Count.READ] = len(chunk.keys)
            with suppress(StaleReadError):
                await self._handle(chunk, await self._recheck(chunk, receipt), receipt)
                return receipt

    async def _handle(self, chunk: KeyChunk, recheck: Recheck, receipt: Receipt) -> None:
        comparison = recheck.comparison
        # No read of the target can tell that it was given another hidden expiry than the source has now.
        rewrite = (
            chunk.entries["rewrite"].fill_null(False).to_numpy() & comparison.source.exists & comparison.target.exists
        )
        comparison.overrule(np.flatnonzero(rewrite & ~comparison.differs).tolist(), DIFFERENT)
        differs = comparison.differs
        for kind, picked in ((CONFIRMED, differs & recheck.steady), (UNSETTLED, differs & ~recheck.steady)):
            if picked.any():
                receipt.output(kind, _suspect_rows(chunk, recheck, np.flatnonzero(picked)))

    async def _recheck(self, chunk: KeyChunk, receipt: Receipt) -> Recheck:
        job, count = self._job, len(chunk.keys)
        began = clock.now()
        on_target = await self._target.find(chunk.static, chunk.keys)
        traced = await trace(job.plan, self._source, chunk, on_target)
        receipt.counts.update(traced.counts)
        receipt.counts[Count.READ_UNITS] += on_target.counts[Count.READ_UNITS]
        batch = traced.batch
        source = AlignedRows.of(count, batch, traced.places, traced.reached)
        target = AlignedRows.of(count, on_target.batch, on_target.places, on_target.reached)
        timed = timed_columns(job.plan, job.source, job.target, batch.part)
        markers = job.source.recovers_ttl and job.target.recovers_ttl
        comparison = Comparison(source, target, timed, markers, clock.now())
        outdated = [key for key in traced.blocked if target.exists[key]]  # copies of rows that a transform now fails on
        for keys, kind in (
            (traced.failed, MISSING),
            (traced.blocked, None),
            (outdated, DIFFERENT),
            (traced.merged, DIFFERENT),
        ):
            comparison.overrule(list(keys), kind)

        readable = [
            each.name not in job.target.unreadable and not exposes_hidden_expiry(job.plan, job.source, each.name)
            for each in batch.part.values
        ]
        seen: dict[str, np.ndarray] = {}
        same = chunk.entries["since"].is_valid().to_numpy()
        for name, side in (("source", source), ("target", target)):
            seen[f"{name}_hash"], seen[f"{name}_expiry"] = side.state(readable)
            if side is source and traced.failed:
                seen["source_hash"][list(traced.failed)] = value_hashes(traced.original)[list(traced.failed.values())]
            hashes, expiries = (chunk.entries[f"{name}_{what}"].fill_null(0).to_numpy() for what in ("hash", "expiry"))
            same = same & (hashes == seen[f"{name}_hash"])
            same &= np.abs(expiries - seen[f"{name}_expiry"]) <= _READ_ERROR_SECONDS
        seen["since"] = np.where(same, chunk.entries["since"].fill_null(0).to_numpy(), clock.now())
        steady = (same & (began - seen["since"] >= job.steady_seconds)) | (job.steady_seconds == 0)
        return Recheck(comparison, traced, began, steady, seen)


def timed_columns(plan: TablePlan, source: TableSide, target: TableSide, part: TablePart) -> Bools:
    """Mark the columns whose expiry can be compared. A guessed one can, unless it counts from the time of the read."""

    def is_timed(name: str) -> bool:
        steady = plan.origin(name) not in source.unreadable and source.unknown_ttl is not UnknownTtl.DEFAULT
        known = source.recovers_ttl or steady or not exposes_hidden_expiry(plan, source, name)
        return known and target.knows_expiry_of(name)

    return np.array([is_timed(column.name) for column in part.values], bool)


def exposes_hidden_expiry(plan: TablePlan, source: TableSide, name: str) -> bool:
    """Whether a column of the target can have an expiry that `TTL()` does not tell on the source."""
    shown = {column.name for column in source.table.columns if not column.is_key} - source.unreadable
    keys = {plan.origin(column.name) for column in plan.target.primary_key}  # a lookup's entry expires with them
    return plan.origin(name) not in shown or bool(keys & source.unreadable)


def _suspect_rows(chunk: KeyChunk, recheck: Recheck, keys: Ints) -> pa.Table:
    comparison = recheck.comparison
    columns = {
        "kind": [comparison.kind(key) for key in keys],
        "primary_key": [_key_text(chunk, recheck, key) for key in keys],
        "columns": [_what_differs(recheck, key) for key in keys],
        "counted": [comparison.counted(key) for key in keys],
        **{name: chunk.entries[name].take(keys) for name in suspects.LISTED},
        "source_key": pa.array(recheck.traced.source_keys, pa.binary()).take(keys),
        **{name: values[keys] for name, values in recheck.seen.items()},
    }
    return pa.table(columns, schema=suspects.SCHEMA)


def _key_text(chunk: KeyChunk, recheck: Recheck, key: int) -> str:
    original = recheck.traced.original
    if key in recheck.traced.failed:
        return original.part.describe(original.keys.row(recheck.traced.failed[key]))
    return recheck.comparison.target.batch.part.describe(chunk.keys.row(key))


def _what_differs(recheck: Recheck, key: int) -> list[str]:
    traced = recheck.traced
    if key in traced.failed:
        return [traced.reasons[traced.failed[key]]]
    if key in traced.blocked:
        return ["a transform fails on its new version"]
    return [traced.merged[key]] if key in traced.merged else recheck.comparison.columns(key)
