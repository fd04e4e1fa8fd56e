"""Probes of change streams: what `follow --reverse` assumes about their records. Each is skipped without the API."""

import time
from collections.abc import Callable
from functools import partial

from migrate.aws import apis
from migrate.aws.streams import SERVICE
from migrate.cql.catalog import parse_schema
from migrate.cql.schema import Table
from migrate.errors import MigrateError
from migrate.feeds.api import Changes, Slice, TableChanges
from migrate.feeds.stream_reader import LATE_SECONDS
from migrate.feeds.streams import StreamFeed
from migrate.probes.client import LOGGED, ProbeClient
from migrate.probes.probe import Probe, unconfirmed
from migrate.wire import frames
from migrate.wire.frames import integer

_COLUMNS = "k int, c int, s int STATIC, streamed int, PRIMARY KEY (k, c)"
_WAIT_SECONDS = 60
_REPORTED, _MISSED = "reported", "missed"
_USE_SCANS = "Roll back with `sync --reverse` and `cutover --reverse`, which scan, and not with `follow --reverse`."
_KEYS = {
    "ascii": "'a'",
    "bigint": "-9223372036854775808",
    "blob": "0x00ff",
    "boolean": "true",
    "date": "'1969-07-20'",
    "decimal": "1.500",
    "double": "0.1",
    "float": "0.1",
    "inet": "'2001:db8::1'",
    "int": "-1",
    "smallint": "-2",
    "text": "'\N{SNOWMAN}'",
    "time": "'01:02:03.000000004'",
    "timestamp": "'1969-12-31T23:59:59.999Z'",
    "timeuuid": "50554d6e-29bb-11e5-b345-feff819cdc9f",
    "tinyint": "-3",
    "uuid": "123e4567-e89b-42d3-a456-426614174000",
    "varint": "-12345678901234567890123",
    "frozen<list<int>>": "[2, 1]",
    "frozen<tuple<int, text>>": "(1, 'a')",
}


class _Watch:
    """A scratch table, and the changes that its stream has reported."""

    def __init__(self, client: ProbeClient, columns: str) -> None:
        self.client, self.name = client, client.table(columns)
        self.table: Table = parse_schema(f"CREATE TABLE {self.name} ({columns})").tables()[0]
        self.feed = StreamFeed(client.session, [self.table])

    def wait_for(self, is_there: Callable[[TableChanges, Changes], bool]) -> str:
        """Reads on until the changes since this call, and the latest report, show what is expected."""
        seen, end = TableChanges(), time.monotonic() + _WAIT_SECONDS
        while time.monotonic() < end:
            seen.update((latest := self.feed.take(0.1, 1_000)).tables[self.table.name])
            if is_there(seen, latest):
                return _REPORTED
        return _MISSED

    def insert(self, k: int, rows: int) -> str:
        cql = f"INSERT INTO {self.name} (k, c) VALUES ({k}, ?)"
        self.client.batch(LOGGED, cql, [[integer(c)] for c in range(rows)])
        return self.wait_for(lambda seen, _: _has_rows(seen, k, rows))


def _packed(*numbers: int) -> bytes:
    return b"".join(frames.value(integer(each)) for each in numbers)


def _has_rows(seen: TableChanges, k: int, rows: int) -> bool:
    return Slice(_packed(k)) in seen.slices or all(_packed(k, c) in seen.rows for c in range(rows))


def _probe(name: str, observe: Callable[[_Watch], object], columns: str = _COLUMNS) -> Probe:
    def run(client: ProbeClient) -> object:
        if not apis.may_call(client.session.endpoint, SERVICE):
            return None
        try:
            watch = _Watch(client, columns)
        except MigrateError as error:
            return f"no stream ({error})"
        try:
            return observe(watch)
        finally:
            watch.feed.close(finished=False)

    return Probe(name, _REPORTED, run, consequence=_USE_SCANS)


def _delete(k: int, condition: str, watch: _Watch) -> str | None:
    if watch.insert(k, 3) != _REPORTED:
        return None
    watch.client.run(f"DELETE FROM {watch.name} WHERE k = {k}{condition}")
    return watch.wait_for(lambda seen, _: _has_rows(seen, k, 2))


def _statics(watch: _Watch) -> str:
    watch.client.run(f"UPDATE {watch.name} SET s = 1 WHERE k = 4")
    return watch.wait_for(lambda seen, _: _packed(4) in seen.statics)


def _in_time(watch: _Watch) -> str:
    """Whether the feed comes to call itself complete past some writes, and has all of their records by then."""
    for c in range(20):
        watch.client.execute(f"INSERT INTO {watch.name} (k, c) VALUES (5, ?)", integer(c))
    written, missing = time.time(), []

    def is_complete(seen: TableChanges, latest: Changes) -> bool:
        missing.append(not _has_rows(seen, 5, 20))
        return latest.complete_until > written

    if watch.wait_for(is_complete) != _REPORTED:
        return "a shard that never says AT_TIP"
    return f"a record over {LATE_SECONDS:g} s late" if missing[-1] else _REPORTED


_KEY_NAMES = ", ".join(f"k{at}" for at in range(len(_KEYS)))
_KEY_COLUMNS = "".join(f"k{at} {type}, " for at, type in enumerate(_KEYS)) + f"PRIMARY KEY (({_KEY_NAMES}))"


def _key_types(watch: _Watch) -> str:
    watch.client.run(f"INSERT INTO {watch.name} ({_KEY_NAMES}) VALUES ({', '.join(_KEYS.values())})")
    (row,) = [row for page in watch.client.pages(f"SELECT {_KEY_NAMES} FROM {watch.name}") for row in page.values()]
    return watch.wait_for(lambda seen, _: b"".join(map(frames.value, row)) in seen.rows)


PROBES = (
    _probe("stream of a batch", lambda watch: watch.insert(1, 3)),
    unconfirmed(_probe("stream of a range delete", partial(_delete, 2, " AND c < 2"))),
    unconfirmed(_probe("stream of a partition delete", partial(_delete, 3, ""))),
    unconfirmed(_probe("stream of statics", _statics)),
    unconfirmed(_probe("delay of a stream", _in_time)),
    unconfirmed(_probe("keys of each type in a stream", _key_types, _KEY_COLUMNS)),
)
