"""The keys of one table's rows, or of its statics, that are waiting to be written or to be checked."""

import asyncio
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from enum import IntEnum, IntFlag
from itertools import chain, islice, repeat, takewhile
from typing import NamedTuple

from migrate import clock
from migrate.feeds.api import Slice

Item = bytes | Slice  # a packed key on the side that is being followed, or a slice of a partition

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


class Entry(NamedTuple):
    item: Item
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
            waiting.update({item: 0 for item in items if item not in waiting})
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

    def add_stored(self, entries: list[Entry], since: float) -> None:
        """Add keys from disk. They include what a scan has found, which may have been wrong for any length of time."""
        self._in_doubt.update(each.item for each in entries)
        self.add_entries(entries, since)

    def add_entries(self, entries: list[Entry], since: float) -> None:
        for cause in {each.cause for each in entries}:
            writes = (each.item for each in entries if each.stage == Stage.WRITE and each.cause == cause)
            self.add_writes(writes, Cause(cause), since)
        self.add_checks(each.item for each in entries if each.stage == Stage.CHECK)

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
            self.add_entries([Entry(item, Stage.WRITE, cause) for item, cause in self._writing.items()], math.inf)
            self._to_write_since = self.written_until
        self._writing, self._writing_since = {}, math.inf

    def begin_checks(self, most: int) -> list[Item]:
        """Take the keys that are due. One that is to be written again is dropped, since that brings it back."""
        added_by = clock.now() - CHECK_AFTER_SECONDS
        due = [item for item, _ in takewhile(lambda each: each[1] <= added_by, islice(self._to_check.items(), most))]
        for item in due:
            del self._to_check[item]
        if not self._to_check:
            self._to_check = {}  # a dict that has been emptied is still slow to iterate over
            self.has_checks.clear()
        self._checking = [item for item in due if item not in self._to_write and item not in self._writing]
        return self._checking

    def end_checks(self, *, done: bool) -> None:
        if not done:
            self.add_checks(self._checking)
        elif self._in_doubt:
            self._in_doubt.difference_update(item for item in self._checking if not self.has_changed_again(item))
        self._checking = []

    def has_changed_again(self, item: Item) -> bool:
        """Whether a key that is being checked has come round again, so that this check says nothing."""
        return item in self._to_write or item in self._writing or item in self._to_check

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

    def entries(self) -> Iterator[Entry]:
        """Yield all that a later run needs in order to go on from here."""
        for causes in (self._to_write, self._writing):
            yield from map(Entry, causes, repeat(Stage.WRITE), causes.values())
        yield from map(Entry, chain(self._to_check, self._checking), repeat(Stage.CHECK))
        for item in chain(self.rejected, self.unresolved, self.conflicts):
            yield Entry(item, Stage.WRITE, Cause.DIFFERS)

    def take_waiting(self) -> tuple[list[Entry], float]:
        """Remove the keys that are not being worked on. Returns them, and a time before which none had changed."""
        entries = [Entry(item, Stage.WRITE, cause) for item, cause in self._to_write.items()]
        entries += [Entry(item, Stage.CHECK) for item in self._to_check if item not in self._to_write]
        since, self._to_write, self._to_check, self._to_write_since = self._to_write_since, {}, {}, math.inf
        self._in_doubt.intersection_update(chain(self._writing, self._checking))
        return entries, since
