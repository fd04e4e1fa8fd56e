"""The job behind `undo`. It puts saved rows back, unless someone has changed them since they were saved."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from migrate import clock
from migrate.cql.batch import Batch, TablePart
from migrate.cql.kernels import Bools
from migrate.cql.row import RawRow, batch_of, empty_row, rows_of
from migrate.engines.api import Worker
from migrate.errors import InputError
from migrate.load.read.by_key import KeyChunk, KeyReader
from migrate.load.read.reader import TableReader
from migrate.load.side import TableSide
from migrate.load.write.guarded_writer import GuardedWriter, Permit
from migrate.plan.table_plan import TablePlan
from migrate.state.counts import Count
from migrate.state.rows import saved_row
from migrate.state.units import KeyList, Receipt, Task, WorkUnit
from migrate.verify.compare import TOLERANCE_SECONDS
from migrate.verify.row_edits import Edit, same_value


@dataclass(frozen=True)
class UndoJob:
    """Its units are lists of saved rows. Its plan has the table that they were saved from as both source and target."""

    plan: TablePlan
    side: TableSide
    task: Task
    permit: Permit
    guessing: bool  # the saved rows lack the expiries that the side cannot tell

    def start(self, worker: Worker) -> _Undoer:
        return _Undoer(self, worker)


class _Undoer:
    def __init__(self, job: UndoJob, worker: Worker) -> None:
        self._job, self._reader = job, TableReader(worker, job.side)
        self._lookup = KeyReader(self._reader, chunked=True)
        self._writer = GuardedWriter(worker, job.task, job.plan, job.side, job.permit)

    async def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        assert isinstance(unit.work, KeyList)
        async for receipt in self._lookup.in_chunks(unit.work, unit.cursor, self._restore):
            yield receipt
        yield Receipt(done=True)

    async def _restore(self, chunk: KeyChunk) -> Receipt:
        found, receipt = await self._lookup.find(chunk.static, chunk.keys), Receipt(chunk.cursor)
        existing, part = found.batch, found.batch.part
        rows = {place: row for row, place in enumerate(found.places.tolist())}
        held, hashes = rows_of(existing), (existing.cell_hashes() * existing.values.present).tolist()
        edits: dict[bytes, tuple[Edit, int]] = {}  # a row that was saved twice is put back once
        objects: dict[bytes, bytes | None] = {}
        for place, entry in enumerate(chunk.entries.to_pylist()):
            row = rows.get(place, -1)
            now = (held[row], hashes[row]) if row >= 0 else (None, [0] * len(part.values))
            edit, changed_since = _edit_to_undo(part, entry, *now)
            if changed_since:
                receipt.counts[Count.CHANGED_SINCE] += 1
                receipt.notes.append(f"{entry['primary_key']} has changed since, and keeps its newer values")
            if edit:
                edits.setdefault(entry["key"], (edit, row))
                objects |= dict(entry["objects"] or ())
        receipt.counts[Count.READ] = len(chunk.keys)
        for deletes in (False, True):
            if some := [each for each in edits.values() if each[0].deletes == deletes]:
                await self._write(existing, some, objects, receipt)
        return receipt

    async def _write(
        self, existing: Batch, edits: list[tuple[Edit, int]], objects: dict[bytes, bytes | None], receipt: Receipt
    ) -> None:
        batch = replace(batch_of(existing.part, [edit.row for edit, _ in edits], clock.now()), objects=objects)
        rows = np.array([row for _, row in edits])
        if edits[0][0].deletes:
            written = await self._writer.delete(existing[rows], batch, "the pass that added it was undone")
        else:
            chosen = np.array(
                [[at in edit.columns for at in range(len(existing.part.values))] for edit, _ in edits], bool
            )
            if self._job.guessing and not existing.part.table.has_counters:
                self._guess_expiries(batch, chosen)
            written = await self._writer.overwrite(
                batch, chosen, existing, rows, np.array([edit.update_only for edit, _ in edits])
            )
        receipt.add(written.receipt)
        receipt.counts.update(
            {Count.RESTORED: int(written.arrived(batch).sum()), Count.REJECTED: len(written.rejected)}
        )
        receipt.notes += [
            f"{existing.part.describe(batch.keys.row(row))}: {why}" for row, why in written.rejected.items()
        ]

    def _guess_expiries(self, batch: Batch, chosen: Bools) -> None:
        side = self._job.side
        hidden = [at for at, column in enumerate(batch.part.values) if column.name in side.unreadable]
        written = (chosen & batch.values.present)[:, hidden].any(axis=1)
        if len(rows := np.flatnonzero(written | (batch.key_only & ~chosen.any(axis=1)))):
            if side.unknown_ttl is None:
                raise InputError(
                    f"Some saved rows of {side.table.full_name} have a collection or a user type, or are only a key, "
                    "and Amazon Keyspaces could not tell when those expire. Run `undo` again with --unknown-ttl: "
                    "`none` never expires them, `row` expires them with the row's other cells if it has any, and "
                    "`default` uses the table's default TTL."
                )
            self._reader.guess_expiries(batch, rows, rows[:0], hidden)


def _edit_to_undo(
    part: TablePart, entry: Mapping[str, Any], now: RawRow | None, hashes: list[int]
) -> tuple[Edit | None, bool]:
    """Return the edit that puts one saved row back, and whether any of it must be left because it has changed since.

    `now` is the row as it is, and `hashes` has a hash of each of its values.
    """
    saved, columns = saved_row(part, entry), range(len(part.values))
    if entry["written"] is None:  # it was deleted
        if now is None:
            return Edit(saved, frozenset(at for at in columns if saved.values[at] is not None)), False
        return None, not all(same_value(part, at, saved, now) or _has_expired(saved, at) for at in columns)
    names = {column.name: at for at, column in enumerate(part.values)}
    written = {names[name]: hash for name, hash in entry["written"] if name in names}
    if part.table.has_counters:  # one that is deleted may never count again, so it goes back to zero instead
        saved.values = [
            bytes(8) if value is None and written.get(at) else value for at, value in enumerate(saved.values)
        ]
    elif entry["absent"]:
        untouched = all(written.get(at) == hash for at, hash in enumerate(hashes) if hash)
        return (Edit(now, deletes=True) if now and untouched else None), not untouched
    row, restored, changed_since = now or empty_row(part, saved.key), set(), False
    for at, hash in written.items():
        same = same_value(part, at, saved, row)
        if hashes[at] != hash:
            changed_since |= not same
        elif not same or abs(max(saved.expiries[at]) - max(row.expiries[at])) > TOLERANCE_SECONDS:
            restored.add(at)
            row.take(empty_row(part, saved.key) if _has_expired(saved, at) else saved, at)
    return (Edit(row, frozenset(restored), update_only=True) if restored else None), changed_since


def _has_expired(row: RawRow, at: int) -> bool:
    return max(row.expiries[at]) <= clock.now()
