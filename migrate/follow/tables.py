"""`FollowedTable`, which is all that the follower knows about one table, and the summary of that for other threads."""

import math
from collections import Counter, deque
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, cast

from migrate import clock
from migrate.feeds.api import Slice, TableChanges
from migrate.follow.queue import Cause, ChangeQueue, KeptRow
from migrate.follow.source_rows import unpacked
from migrate.load.transfer import TablePair
from migrate.load.write.guarded_writer import Permit
from migrate.state.counts import Counts
from migrate.state.table_record import Followed

_GAPS_KEPT = 5


class BacklogFile(NamedTuple):
    """Keys that wait on disk. None of them changed before `since`."""

    path: Path
    keys: int
    since: float = math.inf


@dataclass(frozen=True)
class TableProgress:
    name: str
    followed: Followed
    written_until: float  # every change that the feed had to report before this time has been written
    writes: int  # keys that are waiting to be written, in memory or on disk
    checks: int  # keys that are waiting to be checked
    on_disk: int
    rejected: list[tuple[bool, bytes]]  # whether each is of statics, and its key on the side that is being followed
    unresolved: list[str]  # descriptions, which name keys
    idle_because: str | None
    error: str | None
    noticed_at: float  # when the feed last named one of its keys
    counts: Counts
    conflicts: list[tuple[bool, bytes, KeptRow]] = field(default_factory=list)  # only on the way back
    in_doubt: int = 0  # keys in memory that a scan, or an earlier run, has left to be written or checked

    @property
    def pending(self) -> int:
        return self.writes + self.checks


@dataclass
class FollowedTable:
    """A table with no `permit`, or with a reason in `idle_because`, collects its keys for later."""

    pair: TablePair
    listens_to: str  # the name under which the feed reports it
    queues: dict[bool, ChangeQueue]  # by whether they hold the keys of statics
    followed: Followed
    permit: Permit | None = None
    idle_because: str | None = None
    errors: dict[object, str] = field(default_factory=dict)  # what each of its loops last failed with, until it works
    backlog: deque[BacklogFile] = field(default_factory=deque)
    noticed_at: float = 0
    counts: Counts = field(default_factory=Counter)
    backwards: bool = False

    @property
    def name(self) -> str:
        return self.pair.name

    @property
    def in_memory(self) -> int:
        return sum(queue.writes + queue.checks for queue in self.queues.values())

    @property
    def on_disk(self) -> int:
        return sum(file.keys for file in self.backlog)

    @property
    def awaits_first_scan(self) -> bool:
        """Whether it has not been scanned, and cannot be until the follower is set up again, as after its copy."""
        return self.permit is None and self.followed.verified_at is None

    def add(self, changes: TableChanges, since: float) -> None:
        """Queue what a feed has reported. None of it was done before `since`."""
        self.noticed_at = clock.now()
        if rows := self.queues.get(False):
            rows.add_writes(changes.rows, Cause.CHANGED, since)
            rows.add_writes(changes.deleted, Cause.DELETED, since)
            rows.add_writes(changes.slices, Cause.DELETED, since)
        if statics := self.queues.get(True):
            whole = {each.partition for each in changes.slices if each == Slice(each.partition)}
            statics.add_writes(changes.statics, Cause.CHANGED, since)
            statics.add_writes(changes.statics & whole, Cause.DELETED, since)
            # Statics are copied only while a row of their partition is.
            if self.pair.plan.row_filter and not self.backwards:
                keys = unpacked(list(changes.rows), len(self.pair.plan.source.partition_key)).pack().tolist()
                statics.add_checks({*cast(list[bytes], keys), *(each.partition for each in changes.slices)})

    def add_gap(self, cause: str | None) -> None:
        """Without a cause, the gap is not shown. Either way, only a scan that begins after it counts."""
        gaps = tuple(dict.fromkeys(filter(None, [*self.followed.gaps, cause])))[-_GAPS_KEPT:]
        self.followed = replace(self.followed, since=clock.now(), gaps=gaps)

    def progress(self, complete_until: float) -> TableProgress:
        queues, on_disk = self.queues.values(), self.on_disk
        waiting_since = [*(each.written_until for each in queues), *(file.since for file in self.backlog)]
        return TableProgress(
            self.name,
            self.followed,
            min([complete_until, *waiting_since]),
            sum(each.writes for each in queues) + on_disk,
            sum(each.checks for each in queues),
            on_disk,
            [(static, key) for static, queue in self.queues.items() for key in queue.rejected],
            [why for queue in queues for why in queue.unresolved.values()],
            self.idle_because,
            next(iter(self.errors.values()), None),
            self.noticed_at,
            self.counts.copy(),
            [(static, *each) for static, queue in self.queues.items() for each in queue.conflicts.items()],
            sum(each.in_doubt for each in queues),
        )
