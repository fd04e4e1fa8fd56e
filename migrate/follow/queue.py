"""The keys of one table's rows, or of its statics, that are waiting to be written or to be checked."""

import asyncio
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum, IntFlag
from itertools import chain, filterfalse, islice, repeat
from typing import NamedTuple, TypeVar

from migrate import clock
from migrate.feeds.api import Slice

Item = bytes | Slice  # a packed key on the side that is being followed, or a slice of a partition
ItemType = TypeVar("ItemType", bound=Item)

# A replica logs a write before it applies it, so a row is looked at again once that has surely happened.
CHECK_AFTER_SECONDS = 0.4
_MOST_FAILED_CHECKS = 4


class Cause(IntFlag):
    """Why a key is to be written. The values are stored."""

    CHANGED = 0
    DELETED = 1  # the feed has seen the application delete it
    DIFFERS = 2  # a comparison has found it wrong, so it is written even if the same was written a moment ago


class Stage(IntEnum):
    """What a stored key is waiting for. The values are stored."""

    WRITE = 0
    CHECK = 1


class Entries(NamedTuple):
    """Keys that are waiting for the same thing, for the same cause."""

    items: Sequence[Item]
    stage: Stage
    cause: int = 0


class KeptRow(NamedTuple):
    """A row that a rollback leaves as it is on the source, because it has been changed there."""

    kind: str
    primary_key: str
    why: str


class ChangeQueue:
    """Used only in the follower's event loop. A key is in each stage at most once, however often it changes."""

    def __init__(self) -> None:
        self.rejected: dict[bytes, int] = {}  # keys that the other side lacks for that reason, with their rows' hashes
        self.unresolved: dict[bytes, str] = {}  # keys that writing does not make equal, with the reason
        self.conflicts: dict[bytes, KeptRow] = {}
        self.has_writes, self.has_checks = asyncio.Event(), asyncio.Event()
        self._to_write: dict[Item, int] = {}
        self._writing: dict[Item, int] = {}
        self._to_check: dict[Item, float] = {}  # with the time at which each was added, in that order
        self._checking: list[Item] = []
        self._to_write_since = self._writing_since = math.inf
        self._failed_checks: Counter[Item] = Counter()
        self._in_doubt: set[Item] = set()

    @property
    def writes(self) -> int:
        return len(self._to_write) + len(self._writing)

    @property
    def checks(self) -> int:
        return len(self._to_check) + len(self._checking)

    @property
    def in_doubt(self) -> int:
        """How many of the keys that came from disk have been neither written nor found equal."""
        return len(self._in_doubt)

    @property
    def written_until(self) -> float:
        """The time before which no change is still waiting here to be written."""
        return min(self._to_write_since, self._writing_since)

    def add_writes(self, items: Iterable[Item], cause: Cause, since: float | None = None) -> None:
        """`since` is a time before which these changes were not made. By default it is now."""
        waiting, flags = self._to_write, int(cause)
        if flags:
            waiting.update({item: waiting.get(item, 0) | flags for item in items})
        else:
            waiting.update(zip(filterfalse(waiting.__contains__, items), repeat(0)))
        if waiting:
            self._to_write_since = min(self._to_write_since, clock.now() if since is None else since)
            self.has_writes.set()

    def add_checks(self, items: Iterable[Item]) -> None:
        added = dict.fromkeys(items, clock.now())
        for item in added.keys() & self._to_check.keys():
            del self._to_check[item]
        self._to_check.update(added)
        if added:
            self.has_checks.set()

    def add_stored(self, entries: list[Entries], since: float) -> None:
        """Add keys from disk. They include what a scan has found, which may have been wrong for any length of time."""
        self._in_doubt.update(*(each.items for each in entries))
        self.add_entries(entries, since)

    def add_entries(self, entries: Iterable[Entries], since: float) -> None:
        for items, stage, cause in entries:
            if stage == Stage.WRITE:
                self.add_writes(items, Cause(cause), since)
            else:
                self.add_checks(items)

    def take_writes(self, *, but_slices: bool = False) -> Mapping[Item, int]:
        """Add every key that is waiting to the current round, and return all of its keys, each with its `Cause`."""
        left: dict[Item, int] = (
            {item: cause for item, cause in self._to_write.items() if isinstance(item, Slice)} if but_slices else {}
        )
        for item in self._writing.keys() & self._to_write.keys():
            self._to_write[item] |= self._writing[item]
        self._writing |= (
            {item: cause for item, cause in self._to_write.items() if item not in left} if left else self._to_write
        )
        self._writing_since, self._to_write = self.written_until, left
        if not left:
            self._to_write_since = math.inf
            self.has_writes.clear()
        return self._writing

    def end_writes(self, *, done: bool) -> None:
        """Pass the round's keys on to be checked, or unless it is `done`, put them back."""
        if done:
            self.add_checks(self._writing)
            if self._in_doubt:
                self._in_doubt.difference_update(self._writing)
        else:
            self.add_entries(_by_cause(self._writing), math.inf)
            self._to_write_since = self.written_until
        self._writing, self._writing_since = {}, math.inf

    def begin_checks(self, most: int) -> list[Item]:
        """Take the keys that are due. One that is to be written again is dropped, since that brings it back."""
        added_by = clock.now() - CHECK_AFTER_SECONDS
        due = list(islice(self._to_check, bisect_right(list(islice(self._to_check.values(), most)), added_by)))
        for item in due:
            del self._to_check[item]
        if not self._to_check:
            self._to_check = {}  # a dict that has been emptied is still slow to iterate over
            self.has_checks.clear()
        self._checking = list(filterfalse(self._writing.__contains__, filterfalse(self._to_write.__contains__, due)))
        return self._checking

    def end_checks(self, *, done: bool) -> None:
        if not done:
            self.add_checks(self._checking)
        elif self._in_doubt:
            self._in_doubt.difference_update(
                filterfalse(self.changed_again(self._checking).__contains__, self._checking)
            )
        self._checking = []

    def changed_again(self, items: Sequence[ItemType]) -> set[ItemType]:
        """Return those of the keys being checked that have come round again, so that this check says nothing."""
        stages: list[Mapping[Item, float]] = [self._to_write, self._writing, self._to_check]
        return set(chain.from_iterable(filter(stage.__contains__, items) for stage in stages if stage))

    def found_equal(self, keys: Iterable[bytes]) -> None:
        if self._failed_checks or self.unresolved:
            for key in keys:
                self._failed_checks.pop(key, None)
                self.unresolved.pop(key, None)

    def found_different(self, key: bytes, description: str) -> None:
        self._failed_checks[key] += 1
        if self._failed_checks[key] > _MOST_FAILED_CHECKS:
            del self._failed_checks[key]
            self.unresolved[key] = f"{description} still differs after it was written {_MOST_FAILED_CHECKS} times"
        else:
            self.add_writes([key], Cause.DIFFERS)

    def retry_failures(self) -> None:
        self.add_writes([*self.rejected, *self.unresolved, *self.conflicts], Cause.DIFFERS)

    def entries(self) -> list[Entries]:
        """Return all that a later run needs in order to go on from here."""
        entries = [
            *_by_cause(self._to_write),
            *_by_cause(self._writing),
            Entries([*self._to_check, *self._checking], Stage.CHECK),
            Entries([*self.rejected, *self.unresolved, *self.conflicts], Stage.WRITE, Cause.DIFFERS),
        ]
        return [each for each in entries if each.items]

    def take_waiting(self) -> tuple[list[Entries], float]:
        """Remove the keys that are not being worked on. Returns them, and a time before which none had changed."""
        checks = Entries(list(filterfalse(self._to_write.__contains__, self._to_check)), Stage.CHECK)
        entries = [*_by_cause(self._to_write), checks]
        since, self._to_write, self._to_check, self._to_write_since = self._to_write_since, {}, {}, math.inf
        self._in_doubt.intersection_update(chain(self._writing, self._checking))
        return entries, since


def _by_cause(writes: Mapping[Item, int]) -> Iterator[Entries]:
    causes = set(writes.values())
    for cause in causes:
        items = list(writes) if len(causes) == 1 else [item for item, its in writes.items() if its == cause]
        yield Entries(items, Stage.WRITE, cause)
