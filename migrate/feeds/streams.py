"""The feed of the keys that change on Amazon Keyspaces, which it takes from the tables' change streams."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from migrate.aws.streams import MOST_RECORDS, StreamsApi
from migrate.clock import SYSTEM_CLOCK, Clock
from migrate.cluster.session import Session
from migrate.config.service_settings import StreamView
from migrate.cql.schema import Table
from migrate.feeds.api import Changes, Position
from migrate.feeds.stream_reader import StreamReader, own_stream
from migrate.target.streams import stream_arns, turn_stream_off, turn_streams_on

_CALLS_AT_ONCE = 10  # as many connections as a boto3 client keeps


class StreamFeed:
    """A `Feed` for tables of one keyspace. It is open once it has been constructed.

    A table without a stream gets a KEYS_ONLY one, which is turned off again when the work is finished, or when the
    feed is opened without that table. If `lasting` names the table, it gets a stream of that view instead, which
    is left on.
    """

    def __init__(
        self,
        session: Session,
        tables: Sequence[Table],
        position: Position | None = None,
        *,
        lasting: Mapping[str, StreamView | None] | None = None,
        notify: Callable[[str], None] = lambda _: None,
        clock: Clock = SYSTEM_CLOCK,
    ) -> None:
        self._session, self._notify, self._clock = session, notify, clock
        api, keyspace, lasting = StreamsApi(session.endpoint, clock), tables[0].keyspace, lasting or {}
        position, names = position or {}, {each.name for each in tables}
        turn_own_streams_off(session, keyspace, {name: position[name] for name in position.keys() - names}, notify)
        before = stream_arns(session, keyspace)
        new = [(each, lasting.get(each.name) or StreamView.KEYS_ONLY) for each in tables if each.name not in before]
        for table, view in new:
            notify(f"Turning on a change stream of {view} for {table.full_name}. AWS bills it by its use.")
        arns = turn_streams_on(session, keyspace, new)
        self._readers = [
            StreamReader(api, each, arns[each.name], clock, own=not (each.name in before or lasting.get(each.name)))
            for each in tables
        ]
        for reader in self._readers:
            reader.open(position.get(reader.table.name))
        self._threads = ThreadPoolExecutor(_CALLS_AT_ONCE, "streams")
        self._complete_until = 0.0

    def take(self, timeout: float, most_keys: int) -> Changes:
        changes, end = Changes(), self._clock.now() + timeout
        while True:
            next_due = self._make_due_calls(changes, most_keys)
            if changes.tables or next_due >= end or self._clock.now() >= end:
                break
            self._clock.sleep(max(next_due - self._clock.now(), 0))
        if not changes.tables:
            self._clock.sleep(max(end - self._clock.now(), 0))
        self._complete_until = max(self._complete_until, min(each.report(changes) for each in self._readers))
        changes.complete_until = self._complete_until
        return changes

    def acknowledge(self, position: Position) -> None:
        """Nothing can be discarded: AWS keeps records for a day, whoever has read them."""

    def close(self, *, finished: bool) -> None:
        self._threads.shutdown()
        if finished:
            position = {each.table.name: each.position for each in self._readers}
            turn_own_streams_off(self._session, self._readers[0].table.keyspace, position, self._notify)

    def _make_due_calls(self, changes: Changes, most_keys: int) -> float:
        """Make the calls that are due, longest overdue first, until there are enough keys. Return when more are due."""
        now = self._clock.now()
        due = [(reader, call) for reader in self._readers for call in reader.calls if call.due <= now]
        due.sort(key=lambda each: each[1].due)
        while due and (room := most_keys - sum(map(len, changes.tables.values()))) > 0:
            some, due = due[:_CALLS_AT_ONCE], due[_CALLS_AT_ONCE:]
            began, size = self._clock.now(), min(math.ceil(room / len(some)), MOST_RECORDS)
            results = [self._threads.submit(reader.call, call, size) for reader, call in some]
            for (reader, call), result in zip(some, results, strict=True):
                reader.absorb(call, began, result.result(), changes)
        return min(call.due for reader in self._readers for call in reader.calls)


def turn_own_streams_off(session: Session, keyspace: str, position: Position, notify: Callable[[str], None]) -> None:
    """Turn off those streams of a feed's position that the toolkit turned on."""
    for table, arn in stream_arns(session, keyspace).items() if position else ():
        if table in position and own_stream(position[table]) == arn:
            turn_stream_off(session, keyspace, table, notify)
