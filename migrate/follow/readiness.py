"""Judging whether a cut-over can begin, and how long its write freeze would last."""

import math
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

from migrate import clock
from migrate.follow.queue import CHECK_AFTER_SECONDS
from migrate.follow.tables import TableProgress
from migrate.keyspaces.freeze import followed_freeze_seconds
from migrate.plurals import counted, some_of
from migrate.state.following import FollowStatus

MOST_LAG_SECONDS = 10  # beyond the feed's own delay; a table that is further behind is not ready
_DELAY_WINDOW_SECONDS = 20
_HALF_LIFE_SECONDS = 5  # of a measured speed, counted in the time spent working
_FIRST_KEYS, _FIRST_SECONDS = 200, 0.1  # the speed that is assumed until one has been measured


class Speed:
    """The keys that one stage handles in a second while it is working."""

    def __init__(self) -> None:
        self._keys: float = _FIRST_KEYS
        self._seconds = _FIRST_SECONDS

    def add(self, keys: int, seconds: float) -> None:
        weight = math.exp2(-seconds / _HALF_LIFE_SECONDS)
        self._keys, self._seconds = self._keys * weight + keys, self._seconds * weight + seconds

    def seconds_for(self, keys: int) -> float:
        return keys * self._seconds / self._keys


class FeedDelay:
    """How far behind the present the feed has lately been, which is how long it takes to show that writes have
    ended."""

    def __init__(self, earlier: float) -> None:
        self._samples = deque([(clock.now(), earlier)])
        self._earlier, self._began_at = earlier, clock.now()

    def add(self, complete_until: float) -> None:
        now = clock.now()
        if complete_until >= self._began_at:  # Until then, the feed is catching up on the time before this run.
            self._samples.append((now, now - complete_until))
        while len(self._samples) > 1 and self._samples[0][0] < now - _DELAY_WINDOW_SECONDS:
            self._samples.popleft()

    @property
    def seconds(self) -> float:
        delays = sorted(delay for _, delay in self._samples)
        is_new = clock.now() - self._began_at < min(2 * self._earlier, _DELAY_WINDOW_SECONDS)
        return max(delays[len(delays) * 9 // 10], self._earlier if is_new else 0)


@dataclass(frozen=True)
class FollowProgress:
    """How some followed tables stand at one moment."""

    at: float
    tables: Sequence[TableProgress]
    complete_until: float
    feed_problems: list[str]
    feed_delay: float
    drain_seconds: float  # how long the waiting keys would take to be written and checked
    query_seconds: float  # how long one look at both clusters' tables takes
    backwards: bool
    stopped: Sequence[str] = ()  # the tables that are left out, as after a change of their schema

    @property
    def pending(self) -> int:
        return sum(each.pending for each in self.tables)

    @property
    def lag_seconds(self) -> float:
        return max(self.at - min((each.written_until for each in self.tables), default=self.at), 0)

    @property
    def is_behind(self) -> bool:
        return self.lag_seconds > MOST_LAG_SECONDS + self.feed_delay

    def predicted_freeze(self, checks_seconds: float | None = None) -> float:
        """`checks_seconds` is the measured time of the cut-over's own checks. Without it, they are estimated."""
        checks = 4 * self.query_seconds if checks_seconds is None else checks_seconds
        delay = max(self.feed_delay, self.at - self.complete_until)
        return followed_freeze_seconds(delay, self.drain_seconds + CHECK_AFTER_SECONDS, checks)

    def waiting_for(self) -> list[str]:
        """Return why a cut-over cannot begin. The sentences name no row."""
        found = list(self.feed_problems)
        for table in self.tables:
            if table.idle_because:
                found.append(f"{table.name}: {table.idle_because}.")
            elif table.error:
                found.append(f"{table.name} has an error, which `status` shows.")
            elif table.unresolved:
                found.append(f"{table.name} has {counted(len(table.unresolved))} that writing does not make equal.")
        if unverified := [each.name for each in self.tables if not (each.idle_because or each.followed.verified)]:
            found.append(f"Not verified yet: {some_of(unverified, 10)}.")
        if not found and (self.is_behind or any(each.on_disk or each.in_doubt for each in self.tables)):
            found.append(f"Catching up on {counted(self.pending, 'key')}.")
        if not (self.tables or self.stopped):
            found.append("No table is left to follow.")
        return found + [f"{name} has stopped, and `status` says why." for name in self.stopped]

    def status(self) -> FollowStatus:
        waiting_for = self.waiting_for()
        is_whole = all(each.followed.verified for each in self.tables)
        return FollowStatus(
            self.at,
            not waiting_for,
            round(self.lag_seconds, 2) if self.complete_until else None,
            round(self.predicted_freeze(), 1) if is_whole and self.complete_until else None,
            self.feed_delay,
            self.pending,
            list(dict.fromkeys(gap for each in self.tables for gap in each.followed.gaps)),
            waiting_for,
            self.backwards,
        )
