"""The job that carries the target's changes back to the source, a chunk of keys at a time.

It reads each key on both sides, has `decision` say what to do, and writes only the cells that the application has
changed. It then reads the row back, and stores the states of both sides as the starting point of the next pass.
"""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial

import numpy as np
import pyarrow as pa

from migrate import clock
from migrate.cql.batch import Batch, TablePart
from migrate.cql.row import RawRow, batch_of, rows_of
from migrate.engines.api import Worker
from migrate.errors import InputError
from migrate.load.read.by_key import FoundRows, KeyChunk, KeyReader
from migrate.load.read.reader import TableReader
from migrate.load.side import TableSide
from migrate.load.write.guarded_writer import GuardedWriter, Permit
from migrate.load.write.sender import StaleReadError
from migrate.plan.reverse import changed_on_source, reversed_plan
from migrate.plan.table_plan import TablePlan
from migrate.state.counts import Count
from migrate.state.parquet import versioned
from migrate.state.rows import REJECTS, failed_rows
from migrate.state.units import KeyList, Receipt, Task, WorkUnit
from migrate.verify import row_states, suspects
from migrate.verify.compare import DIFFERENT, EXTRA, MISSING
from migrate.verify.recheck_job import CONFIRMED
from migrate.verify.rollback.decision import Conflict, Decision, MergeRules
from migrate.verify.rollback.elements import element_fates, with_known_expiries, with_listed_elements
from migrate.verify.row_edits import Edit, ElementFate, edit_of
from migrate.verify.row_states import LATER, RowState, SeenOn, states_of
from migrate.verify.tracing import Traced, trace

KEYS = versioned(
    "rollback keys",
    1,
    [*((each.name, each.type) for each in suspects.SCHEMA), ("earlier", pa.list_(pa.struct(row_states.STATE)))],
)


# The counts for each kind of difference: of the rows that were found, and of those that were carried back.
FOUND = {MISSING: Count.FOUND_MISSING, EXTRA: Count.FOUND_EXTRA, DIFFERENT: Count.FOUND_DIFFERENT}
_CARRIED = {MISSING: Count.INSERTED, EXTRA: Count.DELETED, DIFFERENT: Count.UPDATED}


@dataclass(frozen=True)
class MergeJob:
    """Merges lists of keys. Without a `permit` it only compares. With `overwrite`, the target's row wins a conflict."""

    plan: TablePlan
    source: TableSide
    target: TableSide
    task: Task
    states_task: Task  # the task under which the states that it sees are stored
    permit: Permit | None
    overwrite: bool
    retimed: bool  # a transform sets expiries on the target. `plan` may be without it.

    def start(self, worker: Worker) -> Merger:
        return Merger(self, worker)


@dataclass
class MergedKey:
    """One key on its way through the merge."""

    place: int  # its position in the chunk
    on_target: RowState
    on_source: RowState  # in the target's form
    target_row: int | None  # its position among the target's rows, if the target has it
    original_row: int | None  # the same among the source's rows, before any transform could leave it out
    decision: Decision
    agreed: bool  # as decided, or because its change turns out to need no write
    edit: Edit | None = None
    failure: str | None = None
    carried: bool = False  # the edit has been written to the source

    def kind(self, static: bool) -> Count:
        """Return the kind of difference as seen from the source, so a row is missing if the source lacks it."""
        if static:
            return DIFFERENT
        if self.original_row is None:
            return MISSING
        return DIFFERENT if self.on_target.exists or (self.edit and not self.edit.deletes) else EXTRA


@dataclass
class MergedChunk:
    """What both sides hold for a chunk of keys. `began` is the time before either was read."""

    chunk: KeyChunk
    on_target: FoundRows
    traced: Traced
    began: float
    keys: list[MergedKey] = field(default_factory=list)


class Merger:
    """Runs a `MergeJob`. `on_states` is given each set of states just before it is stored."""

    def __init__(self, job: MergeJob, worker: Worker, on_states: Callable[[pa.Table], None] = lambda _: None) -> None:
        self._on_states = on_states
        self._job, self._worker, self._reversed = job, worker, reversed_plan(job.plan)
        self._source = KeyReader(TableReader(worker, job.source), chunked=True)
        self._target = KeyReader(TableReader(worker, job.target), chunked=True)
        self._read_back_reader = KeyReader(TableReader(worker, job.source))
        original = replace(job.source, buckets=None)
        self._writer = job.permit and GuardedWriter(worker, job.task, self._reversed, original, job.permit)

    async def run(self, unit: WorkUnit) -> AsyncGenerator[Receipt]:
        assert isinstance(unit.work, KeyList)
        async for receipt in self._target.in_chunks(unit.work, unit.cursor, self._merge, self._source):
            yield receipt
        yield Receipt(done=True)

    @property
    def keys_at_once(self) -> int:
        """How many keys fit in a chunk. A larger one raises PageTooLargeError, and lowers this."""
        return min(self._source.keys_at_once, self._target.keys_at_once)

    async def compare(self, chunk: KeyChunk, receipt: Receipt) -> MergedChunk:
        """Work out what each key needs, and neither write nor store anything."""
        work = await self._read_and_decide(chunk, receipt)
        await self._plan_edits(work)
        return work

    async def merge(self, chunk: KeyChunk, receipt: Receipt) -> MergedChunk:
        """Carry each key's change back as far as the permit allows, and store the states of those that then agree."""
        work = await self.compare(chunk, receipt)
        await self._write(work, receipt)
        await self._read_back(work)
        for key in (key for key in work.keys if key.carried):
            receipt.counts[_CARRIED[key.kind(chunk.static)]] += 1
        return work

    async def _merge(self, chunk: KeyChunk) -> Receipt:
        while True:
            receipt = Receipt(chunk.cursor)
            with suppress(StaleReadError):
                self._report(await self.merge(chunk, receipt), receipt)
                receipt.counts[Count.READ] += len(chunk.keys)
                return receipt

    async def _read_and_decide(self, chunk: KeyChunk, receipt: Receipt) -> MergedChunk:
        began = clock.now()
        found = await self._target.find(chunk.static, chunk.keys)
        work = MergedChunk(chunk, found, await trace(self._job.plan, self._source, chunk, found), began)
        receipt.counts[Count.READ_UNITS] += found.counts[Count.READ_UNITS]
        on_target, on_source = _by_place(found.batch, found.places), _by_place(work.traced.batch, work.traced.places)
        target_rows = {place: row for row, place in enumerate(found.places.tolist())}
        original_rows = {key: row for row, key in enumerate(work.traced.original.keys.pack().tolist())}
        absent = RowState.absent(found.batch.part)
        rules = self._rules(found.batch.part)
        transformed = cache(lambda: set(self._job.plan.apply(work.traced.original)[1].tolist()))
        for place, earlier in enumerate(chunk.entries["earlier"].to_pylist()):
            source, target = on_source.get(place, absent), on_target.get(place, absent)
            original = original_rows.get(work.traced.source_keys[place])
            exists = original is not None
            moved = self._job.plan.rekeyed and exists and not source.exists and original in transformed()
            decision = rules.decide(earlier or [], source, target, has_original=exists, has_other_key=moved, now=began)
            if decision.before and self._job.target.ttl_enabled:
                target = with_known_expiries(rules, decision.before, source, target, began)
            work.keys.append(
                MergedKey(place, target, source, target_rows.get(place), original, decision, decision.agreed)
            )
        return work

    def _rules(self, part: TablePart) -> MergeRules:
        job = self._job
        return MergeRules(
            part,
            source_timed=[job.source.knows_expiry_of(job.plan.origin(column.name)) for column in part.values],
            target_timed=[job.target.knows_expiry_of(column.name) for column in part.values],
            retimed=job.retimed,
            filtered=job.plan.row_filter is not None,
            overwrite=job.overwrite,
            exact=job.source.recovers_ttl and job.target.recovers_ttl,
        )

    async def _plan_edits(self, work: MergedChunk) -> None:
        """Undo the transforms on each changed row, and work out what that changes in the original."""
        job, changed = self._job, [key for key in work.keys if key.decision.change]
        present = [key for key in changed if key.target_row is not None]
        batch = work.on_target.batch[np.array([key.target_row for key in present], np.int64)]
        if job.target.buckets and len(batch):
            batch = await job.target.buckets.fetch(batch, keep=True)
        restored, origins, failures = self._reversed.apply(batch)
        rows = {present[origin].place: row for row, origin in zip(rows_of(restored), origins.tolist(), strict=True)}
        for origin, why in failures.items():
            present[origin].failure = why
        if work.chunk.static and not self._reversed.target.statics:
            return
        originals = work.traced.original.project(self._reversed.target)
        part, target_part = originals.part, work.on_target.batch.part
        hidden = [not job.target.knows_expiry_of(column.name) for column in target_part.values]
        unknown = changed_on_source(job.plan, target_part, part, np.flatnonzero(hidden).tolist(), strict=True)
        on_source, original_rows = cache(partial(changed_on_source, job.plan, target_part, part)), rows_of(originals)
        rules = self._rules(target_part)
        for key in (key for key in changed if not key.failure):
            change = key.decision.change
            assert change and change.columns is not None
            had = tuple(at for at, copied in enumerate(key.decision.copied) if copied)
            original = None if key.original_row is None else original_rows[key.original_row]
            key.edit = edit_of(
                part,
                original,
                rows.get(key.place),
                changed=on_source(change.columns),
                copied=on_source(had),
                unknown=unknown if job.target.ttl_enabled else (),
                now=work.began,
                key_retimed=change.key_retimed,
                fates=self._element_fates(rules, key, part, original, work.began) if job.retimed and original else {},
            )
            key.agreed = key.edit is None

    def _element_fates(
        self, rules: MergeRules, key: MergedKey, part: TablePart, original: RawRow, now: float
    ) -> dict[int, list[ElementFate]]:
        """Return those of the original's changed collections and user types, by each one's position in `part`."""
        decision, fates = key.decision, {}
        assert decision.change
        for at in decision.change.columns or ():
            type = rules.part.values[at].type
            for place in changed_on_source(self._job.plan, rules.part, part, [at], strict=True):
                value = original.values[place]
                # Elements are matched by their bytes, so the transforms must have left those alone.
                alike = key.on_source.value[at] == value if key.on_source.exists else type == part.values[place].type
                if type.is_multi_cell and value is not None and alike:
                    fates[place] = element_fates(rules, at, value, decision, key.on_target, now)
        return fates

    async def _write(self, work: MergedChunk, receipt: Receipt) -> None:
        """Write the edits to the source, as far as the permit allows."""
        job, original = self._job, work.traced.original
        if not (self._writer and job.permit):
            return
        edits = [(key, key.edit) for key in work.keys if key.edit and (job.permit.may_delete or not key.edit.deletes)]
        if not edits:
            return
        if any(each.guesses_expiry for _, each in edits):
            self._require_ttl_choice()
        # If this run dies during the write, the next must not take the result for a change made on the source.
        await self._store_states(work, [(key, SeenOn.ATTEMPT, key.on_target) for key, _ in edits])
        part = TablePart(self._reversed.target, work.chunk.static)
        for deletes in (False, True):
            if not (some := [(key, each) for key, each in edits if each.deletes == deletes]):
                continue
            batch = batch_of(part, [each.row for _, each in some], work.began)
            existing = np.array([-1 if key.original_row is None else key.original_row for key, _ in some])
            if deletes:
                written = await self._writer.delete(
                    original[existing], batch, "the application deleted it on the target"
                )
            else:
                chosen = np.array([[at in each.columns for at in range(len(part.values))] for _, each in some], bool)
                update_only = np.array([each.update_only for _, each in some])
                written = await self._writer.overwrite(batch, chosen, original, existing, update_only)
            receipt.add(written.receipt)
            for row, (key, _) in enumerate(some):
                key.failure, key.carried = written.rejected.get(row), row not in written.rejected

    def _require_ttl_choice(self) -> None:
        job = self._job
        if job.target.unknown_ttl is None and not job.target.recovers_ttl:
            raise InputError(
                f"{job.target.table.full_name} has TTL on, and the application has changed a collection, a user type "
                "or a row that is only a key, whose expiry Amazon Keyspaces cannot tell. Choose with --unknown-ttl, "
                "or `unknown_ttl` in the playbook: `none` never expires them, `row` expires them with the row's "
                "other cells if it has any, and `default` uses the table's default TTL."
            )

    async def _read_back(self, work: MergedChunk) -> None:
        """Check that the source has taken each edit, and store both sides' states for the keys that now agree."""
        if carried := [key for key in work.keys if key.carried]:
            traced = await trace(self._job.plan, self._read_back_reader, work.chunk, work.on_target)
            states, originals = _by_place(traced.batch, traced.places), traced.original.project(self._reversed.target)
            rows = dict(zip(originals.packed_keys.tolist(), rows_of(originals), strict=True))
            await self._store_corrected_keys(work, traced.original)
            absent, now = RowState.absent(work.on_target.batch.part), clock.now()
            for key in carried:
                assert key.edit
                key.on_source = states.get(key.place, absent)
                if not key.edit.shows_in(originals.part, rows.get(traced.source_keys[key.place]), now):
                    key.carried = False
                    key.failure = "the original did not take the write, as happens where a cell has a later timestamp"
        settled = [key for key in work.keys if key.agreed or key.carried]
        for key in settled if self._job.retimed else ():
            key.on_source = with_listed_elements(work.on_target.batch.part, key.on_source, key.on_target)
        on_source = [(key, SeenOn.SOURCE, key.on_source) for key in settled]
        on_target = [(key, SeenOn.TARGET, key.on_target) for key in settled]
        await self._store_states(work, on_source + on_target)

    async def _store_corrected_keys(self, work: MergedChunk, originals: Batch) -> None:
        """Store the source's state under the key that the transforms give, if the application used another.

        A row that it put in the wrong bucket, for example, appears under the right one once it is on the source. That
        must not look like a change made there.
        """
        if not self._job.plan.rekeyed:
            return
        batch, origins, _ = self._job.plan.apply(originals)
        source_keys, keys = originals.keys.pack().tolist(), set(work.chunk.entries["key"].to_pylist())
        carried = {work.traced.source_keys[key.place] for key in work.keys if key.carried}
        found = zip(batch.keys.pack().tolist(), origins.tolist(), states_of(batch), strict=True)
        states = [
            (key, source_keys[origin], SeenOn.SOURCE, state)
            for key, origin, state in found
            if key and key not in keys and source_keys[origin] in carried
        ]
        if states:
            await self._save(row_states.entries(work.chunk.static, states, clock.now()))

    async def _store_states(self, work: MergedChunk, states: Sequence[tuple[MergedKey, SeenOn, RowState]]) -> None:
        if states:
            keys, source_keys = work.chunk.entries["key"].to_pylist(), work.traced.source_keys
            listed = ((keys[key.place], source_keys[key.place], seen, state) for key, seen, state in states)
            await self._save(row_states.entries(work.chunk.static, listed, clock.now()))

    async def _save(self, states: pa.Table) -> None:
        self._on_states(states)
        await self._worker.save_now(self._job.states_task, LATER, states)

    def _report(self, work: MergedChunk, receipt: Receipt) -> None:
        """Count the differences, and output those that remain."""
        chunk, part, left = work.chunk, work.on_target.batch.part, []
        for key in (key for key in work.keys if key.edit or key.decision.conflict or key.failure):
            kind, change, conflict = key.kind(chunk.static), key.decision.change, key.decision.conflict
            receipt.counts[FOUND[kind]] += 1
            receipt.counts[Count.CONFLICTS] += conflict is not None
            receipt.counts[Count.SOURCE_ONLY] += conflict is Conflict.SOURCE_ONLY
            receipt.counts[Count.REJECTED] += bool(key.failure)
            if key.carried:
                continue
            changed = sorted(change.columns or ()) if change and kind == DIFFERENT else []
            names = [part.values[at].name for at in changed] + ["TTL(row)"] * bool(change and change.key_retimed)
            left.append(
                {
                    "kind": kind,
                    "primary_key": part.describe(chunk.keys.row(key.place)),
                    "columns": [str(why) for why in (conflict, key.failure) if why] or names,
                    "static": chunk.static,
                    "counted": True,
                    "key": chunk.entries["key"][key.place].as_py(),
                }
            )
        receipt.output(CONFIRMED, pa.Table.from_pylist(left, suspects.SCHEMA))
        if failed := {key.target_row: key.failure for key in work.keys if key.failure and key.target_row is not None}:
            receipt.output(REJECTS, failed_rows(work.on_target.batch, failed))


def _by_place(batch: Batch, places: np.ndarray) -> dict[int, RowState]:
    return dict(zip(places.tolist(), states_of(batch), strict=True))
