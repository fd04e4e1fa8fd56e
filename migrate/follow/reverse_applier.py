"""Carrying changed rows of the target back to the source, by the same three-way merge as any pass of a rollback."""

from collections.abc import Mapping

from migrate.cql.batch import TablePart
from migrate.engines.api import Worker
from migrate.feeds.api import Slice
from migrate.follow.queue import Cause, ChangeQueue, KeptRow
from migrate.follow.slices import keys_in_slice
from migrate.load.read.by_key import KeyChunk
from migrate.load.read.reader import TableReader
from migrate.load.transfer import TablePair
from migrate.load.write.guarded_writer import Permit
from migrate.state.counts import Count
from migrate.state.journal import Journal
from migrate.state.rows import REJECTS, failed_rows
from migrate.state.units import Receipt, Task
from migrate.verify.rollback.merge_job import Merger
from migrate.verify.rollback.rollback_pass import merge_job
from migrate.verify.rollback.state_index import StateIndex
from migrate.verify.task_kinds import FOLLOW

_MOST_KEYS_OF_SLICE = 200_000  # that are held in memory to tell deleted rows from those that remain


class ReverseApplier:
    """The `Applier` from a target table's rows, or its statics, to the source. Its keys are those of the target."""

    def __init__(
        self, worker: Worker, journal: Journal, pair: TablePair, permit: Permit, queue: ChangeQueue, *, static: bool
    ) -> None:
        self._queue, self._part = queue, TablePart(pair.plan.target, static)
        self._index, self._target = StateIndex(journal, pair.name), TableReader(worker, pair.target)
        self._merger = Merger(merge_job(journal, pair, Task(FOLLOW, pair.name), permit), worker, self._index.add)

    @property
    def keys_at_once(self) -> int:
        return self._merger.keys_at_once

    def close(self) -> None:
        self._index.close()

    async def write(self, keys: Mapping[bytes, int], receipt: Receipt) -> None:
        queue, asked, failed = self._queue, list(keys), {}
        work = await self._merger.merge(self._chunk(asked), receipt)
        for key, merged in zip(asked, work.keys, strict=True):
            earlier = queue.rejected.pop(key, None)
            queue.conflicts.pop(key, None)
            if merged.failure:
                queue.rejected[key] = merged.on_target.hash
                if merged.target_row is not None and earlier != merged.on_target.hash:
                    failed[merged.target_row] = merged.failure
            elif conflict := merged.decision.conflict:
                description = self._part.describe(work.chunk.keys.row(merged.place))
                queue.conflicts[key] = KeptRow(merged.kind(self._part.static), description, conflict)
        receipt.counts[Count.WRITTEN] += receipt.counts[Count.INSERTED] + receipt.counts[Count.UPDATED]
        if failed:
            receipt.output(REJECTS, failed_rows(work.on_target.batch, failed))

    async def check(self, keys: list[bytes], receipt: Receipt) -> None:
        """Only `write` stores states and judges conflicts, because only it is sure to be alone with a key."""
        queue, work = self._queue, await self._merger.compare(self._chunk(keys), receipt)
        changed = queue.changed_again(keys)
        unsettled = [
            key
            for key, merged in zip(keys, work.keys, strict=True)
            if (merged.edit or merged.failure or merged.decision.conflict)
            and not (key in changed or key in queue.rejected or key in queue.conflicts)
        ]
        queue.add_writes(unsettled, Cause.CHANGED)

    async def expand(self, part: Slice, receipt: Receipt) -> None:
        """A stream's slices are whole partitions. A row that has a state, and is no longer there, has been deleted."""
        remaining = set[bytes]()
        async for keys in keys_in_slice(self._target, self._part.table, part, receipt.counts):
            self._queue.add_checks(keys)
            if len(remaining) < _MOST_KEYS_OF_SLICE:
                remaining.update(keys)
        for keys in self._index.keys_of_partition(part.partition):
            self._queue.add_writes((key for key in keys if key not in remaining), Cause.DELETED)

    def _chunk(self, keys: list[bytes]) -> KeyChunk:
        return self._index.chunk(self._part.static, keys, len(self._part.keys))
