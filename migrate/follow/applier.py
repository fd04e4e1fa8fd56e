"""Writing changed rows of the source to the target, and checking them there a moment later."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from migrate import clock
from migrate.cql.batch import NEVER, Batch, TablePart
from migrate.cql.cells import any_in_row
from migrate.cql.kernels import Ints
from migrate.engines.api import Worker
from migrate.feeds.api import Slice
from migrate.follow.key_index import KeyIndex, KeyPair
from migrate.follow.queue import Cause, ChangeQueue
from migrate.follow.recent import ABSENT, RecentWrites, are_alike, signatures
from migrate.follow.slices import indexed_keys_in_slice, keys_in_slice
from migrate.follow.source_rows import Expected, SourceRows, describe, picked, unpacked
from migrate.load.read.by_key import KeyReader
from migrate.load.read.reader import TableReader
from migrate.load.transfer import TablePair
from migrate.load.write.guarded_writer import WAS_REJECTED, GuardedWriter, Permit
from migrate.state.counts import Count
from migrate.state.fingerprints import value_hashes
from migrate.state.journal import Journal
from migrate.state.rows import REJECTS, failed_rows, rejected_rows
from migrate.state.units import Receipt, Task
from migrate.verify.compare import AlignedRows, Comparison
from migrate.verify.fingerprint_job import snapshot_entries
from migrate.verify.passes import comparable
from migrate.verify.recheck_job import timed_columns
from migrate.verify.row_updates import VERIFIED, WRITTEN
from migrate.verify.task_kinds import FOLLOW, FOLLOW_REPAIR

_MOST_KEYS_OF_SLICE = 200_000  # that are held in memory to tell deleted rows from those that remain
_KINDS = FOLLOW, FOLLOW_REPAIR
_DELETED, _DIFFERS = int(Cause.DELETED), int(Cause.DIFFERS)  # plain numbers are many times faster


class Applier(Protocol):
    """Carries the changes of one queue to the other side. Each method adds its counts and outputs to `receipt`."""

    @property
    def keys_at_once(self) -> int:
        """How many keys a call may be given. One that is given too many raises PageTooLargeError, and lowers this."""

    async def write(self, keys: Mapping[bytes, int], receipt: Receipt) -> None:
        """Read these keys, each of which has its `Cause`, and write what is found."""

    async def check(self, keys: list[bytes], receipt: Receipt) -> None:
        """Compare these keys on the two sides, and tell the queue the outcome."""

    async def expand(self, part: Slice, receipt: Receipt) -> None:
        """Add the keys in a slice to the queue."""

    def close(self) -> None: ...


@dataclass(frozen=True)
class Writers:
    """A write that the feed has asked for goes at once. One that a comparison has asked for waits for the gate."""

    for_changes: GuardedWriter
    for_differences: GuardedWriter


class ForwardApplier:
    """The `Applier` from a source table's rows, or its statics, to one table of the target.

    A changed row is written whole, with a null for each cell that it lacks, so the target need not be read first.
    """

    def __init__(
        self, worker: Worker, journal: Journal, pair: TablePair, permit: Permit, queue: ChangeQueue, *, static: bool
    ) -> None:
        self._plan, self._permit, self._queue = pair.plan, permit, queue
        self._source_part = TablePart(pair.plan.source, static)
        self._part = TablePart(pair.plan.target, static and not pair.plan.lookup)
        self._index = KeyIndex(journal, pair.name, static=self._part.static) if pair.plan.rekeyed else None
        self._source = KeyReader(TableReader(worker, pair.source), chunked=True)
        self._target = KeyReader(TableReader(worker, target := comparable(pair)[1]))
        self._rows = SourceRows(pair.plan, self._source, self._source_part, self._index)
        self._timed = timed_columns(pair.plan, pair.source, target, self._part)
        self._markers = pair.source.recovers_ttl and target.recovers_ttl
        self._recent = RecentWrites()
        self._writers = Writers(
            *(GuardedWriter(worker, Task(kind, pair.name), pair.plan, pair.target, permit) for kind in _KINDS)
        )

    @property
    def keys_at_once(self) -> int:
        return self._source.keys_at_once

    def close(self) -> None:
        if self._index:
            self._index.close()

    async def write(self, keys: Mapping[bytes, int], receipt: Receipt) -> None:
        expected = await self._rows.read(list(keys), receipt.counts)
        differing = {key for key, cause in keys.items() if cause & _DIFFERS} if any(keys.values()) else set()
        writer = self._writers.for_differences if differing else self._writers.for_changes
        if self._index:
            self._index.add(zip(expected.owners, expected.keys, strict=True))
        rejected = await self._overwrite(writer, expected, differing, receipt)
        if expected.failed:
            hashes = value_hashes(expected.original).tolist()
            rejected |= {expected.original_keys[row]: hashes[row] for row in expected.failed}
            new = {row: why for row, why in expected.failed.items() if self._is_new(expected, row, rejected)}
            if new:
                receipt.output(REJECTS, failed_rows(expected.original, new))
        if expected.absent:
            await self._delete(writer, expected, keys, receipt)
        for failures in (self._queue.rejected, self._queue.unresolved):
            for key in failures.keys() & keys:
                del failures[key]
        self._queue.rejected.update(rejected)

    def _is_new(self, expected: Expected, row: int, rejected: Mapping[bytes, int]) -> bool:
        """Whether a rejected row of the source has not been saved as it is now."""
        key = expected.original_keys[row]
        return self._queue.rejected.get(key) != rejected[key]

    async def _overwrite(
        self, writer: GuardedWriter, expected: Expected, differing: set[bytes], receipt: Receipt
    ) -> dict[bytes, int]:
        """Write the rows that were not just written as they are. Returns the source keys of those that are rejected."""
        now, last = signatures(expected.fingerprints), self._recent.get(expected.keys)
        rows = np.arange(len(now))
        if last.count(None) < len(last):
            again = zip(now, last, expected.owners, strict=True)
            rows = np.flatnonzero([owner in differing or not are_alike(then, ours) for ours, then, owner in again])
        if not len(rows):
            return {}
        batch, existing, existing_rows = expected.batch[rows], self._nothing, np.full(len(rows), -1)
        if self._permit.saves_overwritten:
            found = await self._target.find(self._part.static, batch.keys)
            receipt.counts[Count.READ_UNITS] += found.counts[Count.READ_UNITS]
            existing, existing_rows[found.places] = found.batch, np.arange(len(found.places))
        self._recent.forget(picked(expected.keys, rows))
        written = await writer.overwrite(batch, np.ones(batch.expiries.shape, bool), existing, existing_rows)
        receipt.add(written.receipt)
        arrived = rows[written.arrived(batch)]
        receipt.counts[Count.WRITTEN] += len(arrived)
        self._recent.remember(picked(expected.keys, arrived), picked(now, arrived))
        receipt.output(WRITTEN.update_kind, WRITTEN.updates(expected.fingerprints.take(arrived)))
        if not written.rejected:
            return {}
        refused, origins = np.array(list(written.rejected)), expected.origins[rows]
        receipt.add((await writer.withdraw(batch[refused])).receipt)
        receipt.output(WRITTEN.update_kind, WRITTEN.removals(self._part.static, picked(expected.keys, rows[refused])))
        rejected = dict(zip(picked(expected.owners, rows[refused]), value_hashes(batch[refused]).tolist(), strict=True))
        if new := {row: why for row, why in written.rejected.items() if self._is_new(expected, origins[row], rejected)}:
            receipt.output(REJECTS, rejected_rows(expected.original, origins, batch, new))
        return rejected

    async def _delete(
        self, writer: GuardedWriter, expected: Expected, causes: Mapping[bytes, int], receipt: Receipt
    ) -> None:
        """Delete the rows that the target should not have.

        A row is saved first, unless the application has deleted it or has changed it so that the transforms no longer
        give that row.
        """
        failed = {expected.original_keys[row] for row in expected.failed}
        present, last = set(expected.original_keys), self._recent.get([key for _, key in expected.absent])
        by_reason: dict[str | None, list[bytes]] = {}
        for (owner, key), before in zip(expected.absent, last, strict=True):
            cause = causes.get(owner, _DIFFERS)
            if before != ABSENT or cause & _DIFFERS:
                own = not (cause & _DIFFERS or self._permit.saves_overwritten)
                own &= bool(cause & _DELETED) or owner in present
                reason = WAS_REJECTED if owner in failed else None if own else "the source does not have it"
                by_reason.setdefault(reason, []).append(key)
        for reason, keys in by_reason.items():
            self._recent.forget(keys)
            existing, batch = self._nothing, self._bare_keys(keys)
            if reason:
                found = await self._target.find(self._part.static, batch.keys)
                receipt.counts[Count.READ_UNITS] += found.counts[Count.READ_UNITS]
                existing = batch = found.batch
            if len(batch):  # A delete that is refused shows as a difference when its key is checked.
                receipt.add((await writer.delete(existing, batch, reason or "")).receipt)
                receipt.counts[Count.DELETED] += len(batch)
            self._recent.remember(keys, [ABSENT] * len(keys))
            receipt.output(WRITTEN.update_kind, WRITTEN.removals(self._part.static, keys))

    async def check(self, keys: list[bytes], receipt: Receipt) -> None:
        queue, expected = self._queue, await self._rows.read(keys, receipt.counts)
        asked = [*expected.keys, *(key for _, key in expected.absent)]
        owners = [*expected.owners, *(owner for owner, _ in expected.absent)]
        differs = await self._compare(expected.batch, asked, receipt)
        states = await self._states(expected)

        # From here on nothing waits, so the queue does not change.
        unsettled = queue.changed_again(keys) | (set(owners).difference(keys) if self._index else set())
        now = [*signatures(expected.fingerprints), *[ABSENT] * len(expected.absent)]
        last = self._recent.get(asked)
        rewritten = zip(owners, last, now, strict=True) if last != now else ()
        changed = {owner for owner, then, ours in rewritten if not (then is None or are_alike(then, ours))} - unsettled
        changed |= {expected.original_keys[row] for row in expected.failed}.difference(queue.rejected, unsettled)
        queue.add_writes(changed, Cause.CHANGED)  # The feed is about to name these, or the first read came too early.
        unsettled |= changed
        for key in {owners[at] for at in differs.tolist()}.difference(unsettled, queue.rejected):
            queue.found_different(key, f"the row {describe(self._source_part, key)}")
            unsettled.add(key)
        queue.found_equal(key for key in keys if key not in unsettled)
        queue.unresolved.update(expected.merged)

        settled = np.arange(len(expected.owners))
        if unsettled:
            settled = np.flatnonzero([owner not in unsettled for owner in expected.owners])
        gone = [key for owner, key in expected.absent if owner not in unsettled]
        candidates = settled.tolist() if None in last else ()
        unrecorded = [at for at in candidates if last[at] is None and owners[at] not in queue.rejected]
        if unrecorded:
            receipt.output(WRITTEN.update_kind, WRITTEN.updates(expected.fingerprints.take(unrecorded)))
        if states:
            self._record_states(states, picked(expected.keys, settled), gone, receipt)
        if self._index:
            self._index.remove(_settled(expected.outdated, set(keys) - unsettled))

    async def _compare(self, batch: Batch, asked: list[bytes], receipt: Receipt) -> Ints:
        """Return the positions of the keys that differ. The first of them are those of `batch`."""
        if not asked:
            return np.arange(0)
        found = await self._target.find(self._part.static, unpacked(asked, len(self._part.keys)))
        receipt.counts[Count.READ_UNITS] += found.counts[Count.READ_UNITS]
        places = np.arange(len(batch))
        source = AlignedRows.of(len(asked), batch, places, places)
        target = AlignedRows.of(len(asked), found.batch, found.places, found.places)
        return np.flatnonzero(Comparison(source, target, self._timed, self._markers, clock.now()).differs)

    async def _states(self, expected: Expected) -> list[pa.Table]:
        """Return what a rollback would need to know of these rows. It does not write to lookup tables."""
        if self._plan.lookup:
            return []
        keys = pa.array(expected.owners, pa.binary()) if self._index else None
        return await snapshot_entries(self._plan, self._source.reader, expected.original, expected.batch, keys)

    def _record_states(self, states: list[pa.Table], keys: list[bytes], gone: list[bytes], receipt: Receipt) -> None:
        rows = pa.concat_tables(states)
        if len(states) > 1 or len(rows) != len(keys):
            wanted = set(keys)
            rows = rows.filter([key in wanted for key in rows["key"].to_pylist()])
        if gone:
            receipt.output(VERIFIED.update_kind, VERIFIED.removals(self._part.static, gone))
        receipt.output(VERIFIED.update_kind, VERIFIED.updates(rows))

    async def expand(self, part: Slice, receipt: Receipt) -> None:
        """Rows that only the target still has are deleted. The others are checked, as they may have lost some cells."""
        table, remaining = self._plan.source, set[bytes]()
        async for keys in keys_in_slice(self._source.reader, table, part, receipt.counts):
            self._queue.add_checks(keys)
            if len(remaining) < _MOST_KEYS_OF_SLICE:
                remaining.update(keys)
        if self._index:
            pages = indexed_keys_in_slice(self._index, table, part)
        else:
            pages = keys_in_slice(self._target.reader, table, part, receipt.counts)
        async for keys in pages:
            self._queue.add_writes((key for key in keys if key not in remaining), Cause.DELETED)

    @property
    def _nothing(self) -> Batch:
        return Batch.empty(self._part, clock.now())

    def _bare_keys(self, keys: list[bytes]) -> Batch:
        """Return rows with these keys and no values. A key with a null part cannot be on the target, and is left
        out."""
        count, part = len(keys), self._part
        expiries = np.full((count, len(part.values)), NEVER)
        cells = unpacked(keys, len(part.columns))
        batch = Batch(part, cells, expiries, np.full(count, NEVER), np.ones(count, bool), clock.now())
        return batch[~any_in_row(~batch.keys.present)]


def _settled(pairs: list[KeyPair], owners: set[bytes]) -> list[KeyPair]:
    return [pair for pair in pairs if pair[0] in owners]
