"""The four operations of the streams API. Each takes and returns the JSON of botocore's service model."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from migrate.cql.scalars import BAD_VALUE
from migrate.rehearsal.streams.cells import key_map
from migrate.rehearsal.streams.shards import Record, Shard, Stream, Streams

Json = dict[str, Any]

_ITERATOR_SECONDS = 900
_SHARD_CALLS = 10  # a second. AWS gives no figure, and says only that a third reader of a shard may be throttled.
_EMPTY_EVERY = 4  # One in this many of the pages that could have records has none.
_PAGE = 100  # the default size of every kind of page
_TOKEN_WIDTH = 80


class ApiError(Exception):
    """An error of the API. `kind` is its name in the service model, and `code` the errorCode of a failed validation."""

    def __init__(self, kind: str, message: str, code: str | None = None) -> None:
        self.body = {"__type": kind, "message": message} | ({"errorCode": code} if code else {})


def invalid(message: str, code: str = "InvalidFormat") -> ApiError:
    return ApiError("ValidationException", message, code)


def list_streams(streams: Streams, request: Json) -> Json:
    if "tableName" in request and "keyspaceName" not in request:
        raise invalid("tableName goes together with keyspaceName")
    found = [
        summary
        for summary in map(_summary, streams.current().values())
        if all(request.get(name, summary[name]) == summary[name] for name in ("keyspaceName", "tableName"))
    ]
    return _paged("streams", "streamArn", found, request)


def get_stream(streams: Streams, request: Json) -> Json:
    stream, parent = _stream(streams, request["streamArn"]), request.get("shardFilter", {}).get("shardId")
    shards = [_described(each) for each in stream.shards.values() if parent is None or parent in each.parents]
    return _summary(stream) | {
        "streamStatus": "ENABLED" if stream.enabled else "DISABLED",
        "streamViewType": stream.view,
        "creationRequestDateTime": datetime.fromisoformat(stream.label).replace(tzinfo=UTC).timestamp(),
        **_paged("shards", "shardId", shards, request),
    }


def get_shard_iterator(streams: Streams, request: Json) -> Json:
    stream = _stream(streams, request["streamArn"])
    shard, kind, given = _shard(stream, request["shardId"]), request["shardIteratorType"], request.get("sequenceNumber")
    if kind == "TRIM_HORIZON":
        start = shard.trimmed + 1
    elif kind == "LATEST":
        start = (shard.records[-1].sequence if shard.records else shard.trimmed) + 1
    elif given and given.isdecimal():
        _require_untrimmed(shard, int(given))
        start = int(given) + (kind == "AFTER_SEQUENCE_NUMBER")
    else:
        raise invalid(f"{kind} needs a sequenceNumber")
    return {"shardIterator": _iterator(streams, stream, shard, start)}


def get_records(streams: Streams, request: Json) -> Json:
    try:
        arn, id, position, issued = request["shardIterator"].split("|")
        start, age = int(position), streams.date() - float(issued)
    except ValueError:
        raise invalid("The shard iterator is not one that GetShardIterator gave") from None
    if age > _ITERATOR_SECONDS:
        raise invalid("The shard iterator has expired", "ExpiredIterator")
    stream = _stream(streams, arn)
    shard = _shard(stream, id)
    _require_untrimmed(shard, start)
    _admit(shard, streams.clock.monotonic())

    at = bisect_left(shard.records, start, key=lambda record: record.sequence)
    visible_until = streams.clock.now() - streams.options.stream_delay_seconds
    visible = bisect_left(shard.records, visible_until, lo=at, key=lambda record: record.created_at)
    shard.pages += visible > at
    end = min(at + request.get("maxResults", _PAGE), visible) if shard.pages % _EMPTY_EVERY else at
    page = shard.records[at:end]
    reply: Json = {
        "changeRecords": [_record(stream, each) for each in page],
        "iteratorDescription": {"iteratorPosition": "AT_TIP" if end == visible else "BEHIND_TIP"},
    }
    if shard.last is None or end < len(shard.records):
        reply["nextShardIterator"] = _iterator(streams, stream, shard, page[-1].sequence + 1 if page else start)
    return reply


OPERATIONS: Mapping[str, Callable[[Streams, Json], Json]] = {
    "ListStreams": list_streams,
    "GetStream": get_stream,
    "GetShardIterator": get_shard_iterator,
    "GetRecords": get_records,
}


def _stream(streams: Streams, arn: str) -> Stream:
    if (stream := streams.current().get(arn)) is None:
        raise ApiError("ResourceNotFoundException", "There is no such stream")
    stream.catch_up()
    return stream


def _shard(stream: Stream, id: str) -> Shard:
    if id not in stream.shards:
        raise ApiError("ResourceNotFoundException", "The stream has no such shard")
    return stream.shards[id]


def _require_untrimmed(shard: Shard, sequence: int) -> None:
    if sequence <= shard.trimmed:
        raise invalid("The records at this position are over 24 hours old", "TrimmedDataAccess")


def _admit(shard: Shard, now: float) -> None:
    while shard.calls and shard.calls[0] <= now - 1:
        shard.calls.popleft()
    if len(shard.calls) >= _SHARD_CALLS:
        raise ApiError("ThrottlingException", "The shard is being read too often")
    shard.calls.append(now)


def _iterator(streams: Streams, stream: Stream, shard: Shard, start: int) -> str:
    return f"{stream.arn}|{shard.id}|{start}|{streams.date()}"


def _paged(name: str, by: str, items: Sequence[Json], request: Json) -> Json:
    """Returns one page of the items, in the order of their member `by`. The token names the last that was given."""
    after, size = request.get("nextToken", "").rstrip("="), request.get("maxResults", _PAGE)
    rest = sorted((each for each in items if each[by] > after), key=lambda each: each[by])
    return {name: rest[:size]} | ({"nextToken": rest[size - 1][by].ljust(_TOKEN_WIDTH, "=")} if rest[size:] else {})


def _summary(stream: Stream) -> Json:
    names = {"keyspaceName": stream.table.keyspace, "tableName": stream.table.name}
    return {"streamArn": stream.arn, "streamLabel": stream.label, **names}


def _described(shard: Shard) -> Json:
    ending = {} if shard.last is None else {"endingSequenceNumber": f"{shard.last:021}"}
    numbers = {"startingSequenceNumber": f"{shard.first:021}", **ending}
    return {"shardId": shard.id, "sequenceNumberRange": numbers, "parentShardIds": shard.parents}


def _record(stream: Stream, record: Record) -> Json:
    table = stream.table
    described = {
        "eventVersion": "1",
        "createdAt": round(record.created_at, 3),
        "origin": record.origin,
        "sequenceNumber": f"{record.sequence:021}",
    }
    with suppress(*BAD_VALUE):  # A write whose outcome is unknown may have had a key that the backend refused.
        described["partitionKeys"] = key_map(table.partition_key, record.key)
        described["clusteringKeys"] = key_map(table.clustering_key, record.key[len(table.partition_key) :])
    return described
