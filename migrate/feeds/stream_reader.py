"""Reads one table's Keyspaces stream: which shards it has, how far each has been read, and up to when that is complete.

A feed gives keys and no values, so their order does not matter, and a shard is read without waiting for its parents.
"""

import json
from collections import deque
from dataclasses import dataclass
from typing import Any

from migrate.aws.streams import ENABLED, ENABLING, Failure, ListedShard, Page, StreamError, StreamsApi
from migrate.clock import Clock
from migrate.cql.schema import Table
from migrate.errors import IncompleteError, InputError
from migrate.feeds.api import Changes, Gap
from migrate.feeds.stream_keys import add_record
from migrate.target.waiting import DDL_SECONDS, gave_up_waiting, polls

# AWS promises only "near-real time". A record is allowed this long to appear, or twice the longest wait seen lately.
LATE_SECONDS = 2.0
_LATELY_SECONDS = 900
_RETAINED_SECONDS = 23 * 3600  # an hour less than AWS keeps records
_POLL_SECONDS, _BEHIND_SECONDS, _LIST_SECONDS, _LONGEST_PAUSE = 0.25, 0.1, 0.5, 5.0
_PATIENCE = 3  # how many calls in a row may fail before that is reported
_POSITION_VERSION = 1


@dataclass
class Call:
    """A call that is repeated: the listing of a stream's shards, or a read of one shard."""

    read_until: float = 0  # when the last call began that left nothing unread
    due: float = 0
    failures: int = 0
    problem: str = ""

    def succeeded(self, due: float) -> None:
        self.due, self.failures, self.problem = due, 0, ""

    def failed(self, error: StreamError, now: float) -> None:
        self.failures += 1
        self.due = now + min(_BEHIND_SECONDS * 2 ** min(self.failures, 10), _LONGEST_PAUSE)
        self.problem = str(error) if self.failures >= _PATIENCE else ""


@dataclass
class Shard(Call):
    id: str = ""
    after: str = ""  # the sequence number of the last record that was read
    iterator: str | None = None
    has_reached_tip: bool = False  # with this iterator. Before that, old records are to be expected.
    ended: bool = False
    replaced: bool = False  # it has ended, and a shard that carries on from it is known


def own_stream(position: str) -> str | None:
    """Return the ARN in a reader's position, if the toolkit turned that stream on."""
    saved = json.loads(position)
    return saved["arn"] if saved["own"] else None


class StreamReader:
    """The state of one stream. `call` may run on any thread, for different calls at once. `absorb` takes its result."""

    def __init__(self, api: StreamsApi, table: Table, arn: str, clock: Clock, *, own: bool) -> None:
        self.table, self.own = table, own  # `own` says that the toolkit turned the stream on
        self._api, self._arn, self._clock = api, arn, clock
        self._listing = Call()
        self._shards: dict[str, Shard] = {}
        self._lateness: deque[tuple[float, float]] = deque()  # when and how late, each less late than the one before
        self._gaps: list[str] = []
        self._resumed_at = 0.0  # when the last gap of old age was reported
        self._off = False

    def open(self, position: str | None) -> None:
        """Carry on from a position of the same stream, or else begin after its latest records."""
        saved = json.loads(position) if position else None
        if saved and saved["version"] > _POSITION_VERSION:
            raise InputError("This --dir was last followed by a newer version of keyspaces-migrate. Upgrade this one.")
        if saved and saved["arn"] == self._arn:
            self.own, until = saved["own"], saved["read_until"]
            self._listing.read_until = until
            self._shards = {id: Shard(until, id=id, after=after) for id, after in saved["reading"].items()}
            self._shards |= {id: Shard(until, id=id, ended=True, replaced=True) for id in saved["read"]}
            return
        if saved:
            self._gaps.append("was replaced by another, and the changes in between were not recorded")
        for attempt, _ in enumerate(polls(DDL_SECONDS)):
            try:
                if self._open_at_latest():
                    return
            except StreamError as error:
                if error.failure is Failure.DENIED or attempt >= (_PATIENCE if error.failure is Failure.OTHER else 50):
                    raise IncompleteError(f"Cannot read the stream of {self.table.full_name}: {error}") from None
        raise gave_up_waiting(f"the stream of {self.table.full_name} to be enabled", DDL_SECONDS)

    def _open_at_latest(self) -> bool:
        status, listed = self._api.describe(self._arn)
        if status != ENABLED or all(each.closed for each in listed):
            return False
        iterators = {each.id: self._api.iterator(self._arn, each.id, latest=True) for each in listed if not each.closed}
        now = self._listing.read_until = self._clock.now()
        for each in listed:
            self._shards[each.id] = Shard(
                now, id=each.id, iterator=iterators.get(each.id), ended=each.closed, replaced=each.closed
            )
        return True

    @property
    def position(self) -> str:
        shards = self._shards.values()
        return json.dumps(
            {
                "version": _POSITION_VERSION,
                "arn": self._arn,
                "own": self.own,
                "read_until": self._read_until,
                "reading": {each.id: each.after for each in shards if not each.replaced},
                "read": [each.id for each in shards if each.replaced],
            }
        )

    @property
    def calls(self) -> list[Call]:
        """The calls to make, each at its time `due`."""
        return [self._listing, *(each for each in self._shards.values() if not each.ended)]

    def call(self, call: Call, most_records: int) -> Any:
        """Make a call, and return its result or its StreamError."""
        try:
            if not isinstance(call, Shard):
                return self._api.describe(self._arn)
            if not call.iterator:
                call.iterator, call.has_reached_tip = self._api.iterator(self._arn, call.id, call.after), False
            return self._api.page(call.iterator, most_records)
        except StreamError as error:
            return error

    def absorb(self, call: Call, began: float, result: Any, changes: Changes) -> None:
        if isinstance(result, StreamError):
            self._absorb_error(call, result)
        elif isinstance(call, Shard):
            self._absorb_page(call, began, result, changes)
        else:
            self._absorb_listing(began, *result)

    def report(self, changes: Changes) -> float:
        """Add this stream's gaps, problems and position to the changes, and return its `complete_until`."""
        now, name = self._clock.now(), self.table.full_name
        if now - max(self._read_until, self._resumed_at) > _RETAINED_SECONDS:
            self._gaps.append("has not been read to its end for a day, which is as long as it keeps records")
            self._resumed_at = now
        changes.gaps += [
            Gap(f"The stream of {name} {cause}.", frozenset([self.table.name])) for cause in dict.fromkeys(self._gaps)
        ]
        self._gaps.clear()
        problems = dict.fromkeys(each.problem for each in self.calls if each.problem)
        changes.problems += [f"The stream of {name} is not being read: {each}" for each in problems]
        if self._off:
            changes.problems.append(f"The stream of {name} has been turned off. Start `follow --reverse` again.")
        changes.position[self.table.name] = self.position
        while self._lateness and self._lateness[0][0] < now - _LATELY_SECONDS:
            self._lateness.popleft()
        return self._read_until - max(LATE_SECONDS, 2 * self._lateness[0][1] if self._lateness else 0)

    @property
    def _read_until(self) -> float:
        """The listing counts too, because a shard that is not yet known may be taking writes."""
        return min(self._listing.read_until, *(each.read_until for each in self._unfinished), self._clock.now())

    @property
    def _unfinished(self) -> list[Shard]:
        return [each for each in self._shards.values() if not each.replaced]

    def _absorb_listing(self, began: float, status: str, listed: list[ListedShard]) -> None:
        self._listing.succeeded(began + _LIST_SECONDS)
        self._off = status not in (ENABLED, ENABLING)
        known, until = self._shards, self._read_until
        self._shards = {each.id: known.get(each.id) or Shard(until, id=each.id) for each in listed}
        if lost := [id for id, each in known.items() if not each.replaced and id not in self._shards]:
            self._gaps.append(f"no longer has {lost[0]}, which had not been read to its end")
        parents = {id for each in listed for id in each.parents}
        for shard in self._shards.values():
            shard.replaced |= shard.ended and shard.id in parents
        if status == ENABLED and self._unfinished:
            self._listing.read_until = began

    def _absorb_page(self, shard: Shard, began: float, page: Page, changes: Changes) -> None:
        shard.succeeded(began + (_POLL_SECONDS if page.at_tip else _BEHIND_SECONDS))
        # An expiry is nobody's write: it goes on during a freeze, and the other side expires its own copy.
        for record in (each for each in page.records if each.get("origin") != "TTL"):
            changes.writes += 1
            if not add_record(changes.tables[self.table.name], self.table, record):
                self._gaps.append(f"has a record in {shard.id} whose partition key cannot be told exactly")
        if page.records:
            if shard.has_reached_tip and (created := page.records[0].get("createdAt")):
                self._note_lateness(began, shard.read_until - created.timestamp())
            shard.after = page.records[-1].get("sequenceNumber") or shard.after
        shard.iterator, shard.ended = page.iterator, page.iterator is None
        if page.at_tip and not shard.ended:
            shard.read_until, shard.has_reached_tip = began, True

    def _note_lateness(self, now: float, seconds: float) -> None:
        while self._lateness and self._lateness[-1][1] <= seconds:
            self._lateness.pop()
        self._lateness.append((now, seconds))

    def _absorb_error(self, call: Call, error: StreamError) -> None:
        call.failed(error, self._clock.now())
        if not isinstance(call, Shard):
            self._off |= error.failure is Failure.GONE
        elif error.failure is Failure.GONE:
            self._gaps.append(f"has dropped records of {call.id} that may not have been read")
            call.iterator, call.after = None, ""
        elif error.failure is Failure.EXPIRED or call.failures % _PATIENCE == 0:
            call.iterator = None
